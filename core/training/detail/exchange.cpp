#include "core/training/detail/exchange.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/training/collective.h"

namespace shardwright::training::detail {
namespace {

/// The elements of `box`, in C order in `memory`.
struct Array {
    Box box;
    Memory memory;

    [[nodiscard]] std::int64_t width() const { return memory.size / volume(box.shape); }

    /// From the first element of `part` to its last.
    [[nodiscard]] Memory stretch(const Box& part) const {
        const Dims strides = c_strides(box.shape);
        return memory.part(offset_of(part.origin, box.origin, strides) * width(),
                           span_of(part.shape, strides) * width());
    }
};

void copy_part(const Box& part, const Array& from, const Array& to, Copies& copies) {
    const Memory source = from.stretch(part);
    const Memory target = to.stretch(part);
    if (source.data == target.data && source.device == target.device) return;
    copies.add({from.width(), part.shape, c_strides(from.box.shape), c_strides(to.box.shape)}, source, target);
}

/// Hands out a round's buffers, from one allocation on each device that is asked for.
class Buffers {
public:
    explicit Buffers(std::int64_t capacity) : capacity_(capacity) {}

    [[nodiscard]] Memory take(const Device& device, std::int64_t bytes) {
        auto& [buffer, used] = pools_[&device];
        if (used + bytes > capacity_) throw Error(ErrorKind::io, "the exchange needs more buffer than was planned");
        if (!buffer) buffer = device.allocate_resident(capacity_);
        const Memory taken{buffer.get() + used, bytes, &device};
        used += buffer_space(bytes);
        return taken;
    }

    void take_all_back() {
        for (auto& [device, pool] : pools_) pool.second = 0;
    }

private:
    std::int64_t capacity_;
    std::map<const Device*, std::pair<Device::Buffer, std::int64_t>> pools_;
};

/// One rank's work in one round, before and after the messages pass.
class RoundWork {
public:
    RoundWork(const ExchangeRequest& request, const Round& round, int rank, Buffers& buffers)
        : request_(request), round_(round), rank_(rank), buffers_(buffers) {}

    [[nodiscard]] std::vector<Transfer> pack() {
        buffers_.take_all_back();
        provide_bands();
        std::vector<Transfer> transfers;
        for (const BoxTransfer& transfer : round_.transfers) {
            if (transfer.sender != rank_) {
                transfers.push_back({Transfer::Direction::receive, transfer.sender, inbox_for(transfer)});
            } else if (transfer.receiver.rank != rank_) {
                transfers.push_back({Transfer::Direction::send, transfer.receiver.rank, outbox_for(transfer)});
            } else {
                copy_part(transfer.box, bands_[transfer.band], block_for(transfer), packing_);
            }
        }
        packing_.finish();
        return transfers;
    }

    void unpack() const {
        Copies copies;
        for (const auto& [inbox, block] : inboxes_) copy_part(inbox.box, inbox, block, copies);
        copies.finish();
    }

private:
    /// A band that this rank wants in one piece is made in its place.
    void provide_bands() {
        bands_.resize(round_.bands.size());
        for (const BoxTransfer& transfer : round_.transfers) {
            if (transfer.sender != rank_ || transfer.receiver.rank != rank_) continue;
            const Array block = block_for(transfer);
            const Band& band = round_.bands[transfer.band];
            if (transfer.box == band.box && is_contiguous(band.box, block.box) &&
                block.memory.device == request_.source_boxes[band.source_box].memory.device) {
                bands_[transfer.band].memory = block.stretch(band.box);
            }
        }
        std::vector<Band> made;
        std::vector<Memory> places;
        for (std::size_t i = 0; i < bands_.size(); ++i) {
            const Band& band = round_.bands[i];
            const SourceBox& source_box = request_.source_boxes[band.source_box];
            bands_[i].box = band.box;
            Memory& memory = bands_[i].memory;
            if (!source_box.is_made) {
                memory = Array{source_box.box, source_box.memory}.stretch(band.box);
                continue;
            }
            const std::int64_t bytes = volume(band.box.shape) * width_of(request_.wanted[source_box.tensor].dtype);
            if (memory.size == 0) memory = buffers_.take(*source_box.memory.device, bytes);
            made.push_back(band);
            places.push_back(memory);
        }
        if (!made.empty()) request_.make(made, places);
    }

    /// The transfers for the replicas of one box follow each other, and are packed once.
    Memory outbox_for(const BoxTransfer& transfer) {
        const Array& band = bands_[transfer.band];
        if (is_contiguous(transfer.box, band.box)) return band.stretch(transfer.box);
        if (packed_band_ != &band || packed_.box != transfer.box) {
            packed_band_ = &band;
            packed_ = buffer_beside(band, transfer.box);
            copy_part(transfer.box, band, packed_, packing_);
        }
        return packed_.memory;
    }

    Memory inbox_for(const BoxTransfer& transfer) {
        const Array block = block_for(transfer);
        if (is_contiguous(transfer.box, block.box)) return block.stretch(transfer.box);
        return inboxes_.emplace_back(buffer_beside(block, transfer.box), block).first.memory;
    }

    Array buffer_beside(const Array& array, const Box& part) {
        return {part, buffers_.take(*array.memory.device, volume(part.shape) * array.width())};
    }

    [[nodiscard]] Array block_for(const BoxTransfer& transfer) const {
        const Block& block = request_.local.tensors[transfer.receiver.tensor].blocks[transfer.receiver.block];
        return {block.box, block.memory};
    }

    const ExchangeRequest& request_;
    const Round& round_;
    int rank_;
    Buffers& buffers_;
    std::vector<Array> bands_;
    Copies packing_;
    const Array* packed_band_ = nullptr;
    Array packed_;
    /// Each with the block that it is for.
    std::vector<std::pair<Array, Array>> inboxes_;
};

std::int64_t lowest_of_all(Communicator& ranks, std::int64_t own) {
    std::int64_t lowest = own;
    const auto tell = [&] { return Packer().number(own).finish(); };
    for (const std::string& told : gather_results(ranks, "beginning an exchange", tell)) {
        lowest = std::min(lowest, Unpacker(told).number());
    }
    return lowest;
}

}  // namespace

Traffic exchange(Communicator& ranks, const ExchangeRequest& request) {
    const std::int64_t memory = lowest_of_all(ranks, request.memory);
    std::vector<Round> rounds;
    run_together(ranks, "planning an exchange", [&] {
        rounds = plan_exchange(request.wanted, request.source_boxes, ranks.rank(), ranks.size(), memory);
    });
    if (rounds.empty()) return {};

    Buffers buffers(std::ranges::max_element(rounds, {}, &Round::buffer_bytes)->buffer_bytes);
    Traffic traffic;
    for (const Round& round : rounds) {
        RoundWork work(request, round, ranks.rank(), buffers);
        std::vector<Transfer> transfers;
        run_together(ranks, "preparing shards", [&] { transfers = work.pack(); });
        run_together(ranks, "exchanging shards", [&] {
            ranks.exchange(transfers);
            work.unpack();
        });
        for (const auto& [direction, peer, bytes] : transfers) {
            (direction == Transfer::Direction::send ? traffic.sent : traffic.received) += bytes.size;
        }
    }
    return traffic;
}

}  // namespace shardwright::training::detail
