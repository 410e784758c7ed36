#include "core/training/detail/exchange_plan.h"

#include <algorithm>

#include "core/base/checked.h"
#include "core/engine/bands.h"
#include "core/tensor/box_index.h"

namespace shardwright::training::detail {
namespace {

/// Enough for the widest accesses of any device.
constexpr std::int64_t buffer_alignment = 256;

/// The part of a band that lies in a wanted box.
struct Overlap {
    Box box;
    const SharedBox* wanted;
};

/// All that one rank sends of one band, which goes in one round.
struct Delivery {
    std::vector<std::pair<const Overlap*, const Holder*>> transfers;
    /// By rank.
    std::map<int, std::int64_t> buffer_bytes;
    const Overlap* last_packed = nullptr;
};

/// Every rank follows what all others do, but keeps only its own share.
class Planner {
public:
    Planner(const GlobalIndex& wanted, int rank, int ranks, std::int64_t memory)
        : wanted_(wanted), rank_(rank), memory_(memory), sent_(ranks), latest_(ranks), uses_(ranks) {
        indexes_.reserve(wanted.size());
        for (const GlobalTensor& tensor : wanted) indexes_.emplace_back(tensor.shape, tensor.boxes);
    }

    void add(const SourceBox& source_box, std::size_t position) {
        // Half of the buffer is left for packing the band's transfers.
        const std::int64_t width = width_of(wanted_[source_box.tensor].dtype);
        const Bands bands(source_box.box, std::max<std::int64_t>(memory_ / 2 / width, 1));
        for (std::int64_t i = 0; i < bands.count(); ++i) {
            const Band band{position, bands[i]};
            const std::vector<Overlap> overlaps = overlaps_of(source_box.tensor, band.box);
            for (auto& [sender, delivery] : deliveries_of(source_box, band.box, overlaps)) {
                if (source_box.is_made) delivery.buffer_bytes[sender] += buffer_space(volume(band.box.shape) * width);
                // A round's bands are made all at once, and a compressed shard can only be read from front to back.
                schedule(band, sender, delivery, latest_[sender] + (source_box.is_made && i > 0 ? 1 : 0));
            }
        }
    }

    std::vector<Round> finish() && {
        for (std::size_t round = 0; round < rounds_.size(); ++round) {
            // The senders take turns, so that a rank that works through its list does not keep the later ones waiting.
            std::ranges::sort(turns_[round], {},
                              [](const auto& one) { return std::pair(one.first, one.second.sender); });
            for (auto& [turn, transfer] : turns_[round]) rounds_[round].transfers.push_back(std::move(transfer));
            rounds_[round].buffer_bytes = use_of(rank_, round).buffer_bytes;
        }
        return std::move(rounds_);
    }

private:
    /// Of one rank in one round.
    struct Use {
        std::int64_t buffer_bytes = 0;
        std::size_t transfers_sent = 0;
    };

    [[nodiscard]] std::vector<Overlap> overlaps_of(std::size_t tensor, const Box& band) const {
        std::vector<Overlap> overlaps;
        const std::optional<Box> inside = intersect(band, Box::whole(wanted_[tensor].shape));
        if (!inside) return overlaps;
        for (const std::size_t i : indexes_[tensor].candidates(*inside)) {
            const SharedBox& shared = wanted_[tensor].boxes[i];
            if (std::optional<Box> box = intersect(band, shared.box)) overlaps.push_back({std::move(*box), &shared});
        }
        return overlaps;
    }

    /// The receivers are dealt out among the source box's ranks, beginning with the one that has sent least.
    std::map<int, Delivery> deliveries_of(const SourceBox& source_box, const Box& band,
                                          const std::vector<Overlap>& overlaps) {
        std::vector<int> senders = source_box.ranks;
        std::ranges::stable_sort(senders, {}, [&](int sender) { return sent_[sender]; });
        std::size_t dealt = 0;
        std::map<int, Delivery> deliveries;
        for (const Overlap& overlap : overlaps) {
            const std::int64_t bytes = volume(overlap.box.shape) * width_of(wanted_[source_box.tensor].dtype);
            const bool is_packed = !is_contiguous(overlap.box, band);
            const bool is_unpacked = !is_contiguous(overlap.box, overlap.wanted->box);
            for (const Holder& receiver : overlap.wanted->holders) {
                const bool is_at_hand = std::ranges::binary_search(source_box.ranks, receiver.rank);
                const int sender = is_at_hand ? receiver.rank : senders[dealt++ % senders.size()];
                Delivery& delivery = deliveries[sender];
                delivery.transfers.emplace_back(&overlap, &receiver);
                if (is_at_hand) continue;
                sent_[sender] += bytes;
                if (is_unpacked) delivery.buffer_bytes[receiver.rank] += buffer_space(bytes);
                if (is_packed && delivery.last_packed != &overlap) delivery.buffer_bytes[sender] += buffer_space(bytes);
                delivery.last_packed = &overlap;
            }
        }
        return deliveries;
    }

    /// Takes the first round, from `round` on, in which all who take part have room.
    void schedule(const Band& band, int sender, const Delivery& delivery, std::size_t round) {
        const auto has_room = [&](const auto& need) {
            const std::int64_t used = use_of(need.first, round).buffer_bytes;
            return used == 0 || used + need.second <= memory_;
        };
        while (!std::ranges::all_of(delivery.buffer_bytes, has_room)) ++round;
        for (const auto& [rank, bytes] : delivery.buffer_bytes) use_of(rank, round).buffer_bytes += bytes;
        latest_[sender] = round;
        rounds_.resize(std::max(rounds_.size(), round + 1));
        turns_.resize(rounds_.size());

        std::vector<Band>& bands = rounds_[round].bands;
        for (const auto& [overlap, receiver] : delivery.transfers) {
            const std::size_t turn = use_of(sender, round).transfers_sent++;
            if (sender != rank_ && receiver->rank != rank_) continue;
            turns_[round].emplace_back(turn, BoxTransfer{overlap->box, sender, bands.size(), *receiver});
        }
        if (sender == rank_) bands.push_back(band);
    }

    Use& use_of(int rank, std::size_t round) {
        std::vector<Use>& uses = uses_[rank];
        if (uses.size() <= round) uses.resize(round + 1);
        return uses[round];
    }

    const GlobalIndex& wanted_;
    int rank_;
    std::int64_t memory_;
    std::vector<BoxIndex> indexes_;
    /// For each rank: the bytes that it sends, the last round in which it does, and what each round asks of it.
    std::vector<std::int64_t> sent_;
    std::vector<std::size_t> latest_;
    std::vector<std::vector<Use>> uses_;
    std::vector<Round> rounds_;
    /// For each round, this rank's transfers, each with its position among those of its sender.
    std::vector<std::vector<std::pair<std::size_t, BoxTransfer>>> turns_;
};

}  // namespace

std::int64_t buffer_space(std::int64_t bytes) {
    return round_up(bytes, buffer_alignment);
}

bool is_contiguous(const Box& part, const Box& whole) {
    return is_c_order(part.shape, c_strides(whole.shape));
}

std::vector<Round> plan_exchange(const GlobalIndex& wanted, std::span<const SourceBox> source_boxes, int rank,
                                 int ranks, std::int64_t memory) {
    Planner planner(wanted, rank, ranks, memory);
    for (std::size_t i = 0; i < source_boxes.size(); ++i) planner.add(source_boxes[i], i);
    return std::move(planner).finish();
}

}  // namespace shardwright::training::detail
