#include "app/worker/round_trip/rank_shards.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <set>

#include "converters/transforms/translate/vocabulary.h"
#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/training/collective.h"

namespace shardwright::worker {
namespace {

constexpr std::int64_t alignment = 256;
/// What a load leaves out must not pass for the zeros of padding.
constexpr std::byte scrambled{0xa5};

struct Mismatch {
    std::int64_t count = 0;
    Dims first = {};
};

Dims index_in(const Box& box, std::int64_t element) {
    Dims index = box.origin;
    for (std::size_t axis = index.size(); axis-- > 0; element /= box.shape[axis]) {
        index[axis] += element % box.shape[axis];
    }
    return index;
}

/// How many elements of `width` differ, and which is the first.
std::pair<std::int64_t, std::int64_t> compare(const training::Memory& held, std::span<const std::byte> wanted,
                                              std::int64_t width) {
    thread_local std::vector<std::byte> on_host;
    const std::byte* bytes = held.data;
    if (!held.is_on_host()) {
        on_host.resize(wanted.size());
        held.copy_to_host(on_host.data());
        bytes = on_host.data();
    }
    if (std::memcmp(bytes, wanted.data(), wanted.size()) == 0) return {0, 0};
    std::int64_t count = 0;
    std::int64_t first = 0;
    for (std::int64_t at = 0; at < held.size; at += width) {
        if (std::memcmp(bytes + at, wanted.data() + at, width) != 0 && count++ == 0) first = at / width;
    }
    return {count, first};
}

}  // namespace

RankShare::RankShare(const launch::TripOrder& order, const Checkpoint& model, const std::string& mesh, int rank)
    : order_(order), model_(model) {
    const Layout layout = order.layout(mesh, model);
    held_ = launch::as_held(model, order.trip, layout);
    is_whole_ = order.trip.format == api::default_format && !order.trip.pads_vocabulary &&
                layout.mesh.ranks() == layout.mesh.size_of("dp");
    boxes_ = boxes_held(held_, layout, rank);
    for (std::size_t i = 0; is_whole_ && i < boxes_.size(); ++i) boxes_[i] = {Box::whole(held_.tensors[i].shape)};
}

std::int64_t RankShare::bytes_of(std::size_t tensor) const {
    std::int64_t elements = 0;
    for (const Box& box : boxes_[tensor]) elements += volume(box.shape);
    return elements * width_of(held_.tensors[tensor].dtype);
}

std::vector<Group> RankShare::divide(Group tensors, std::int64_t room, training::Communicator& ranks) const {
    // Neighbours are on one stage of a pipeline, and a group should give all stages work.
    std::ranges::shuffle(tensors, std::mt19937(1));
    std::vector<Group> groups;
    for (std::size_t begin = 0; begin < tensors.size();) {
        const auto reaches = training::gather_results(ranks, "dividing the state", [&] {
            std::size_t end = begin;
            for (std::int64_t sum = 0; end < tensors.size() && (sum += bytes_of(tensors[end])) <= room;) ++end;
            if (end > begin) return std::to_string(end);
            throw Error(ErrorKind::usage,
                        "its part of '{}' takes {}, and a rank has room for {}. Cut it among more ranks, or raise "
                        "--rank-memory.",
                        held_.tensors[tensors[begin]].name, format_bytes(bytes_of(tensors[begin])), format_bytes(room));
        });
        std::int64_t end = std::ssize(tensors);
        for (const std::string& reach : reaches) end = std::min(end, parse_integer(reach).value_or(end));
        std::ranges::sort(
            groups.emplace_back(tensors.begin() + static_cast<std::ptrdiff_t>(begin), tensors.begin() + end));
        begin = end;
    }
    return groups;
}

RankShards::RankShards(const RankShare& share, const Group& group, const RankDevices& devices)
    : share_(share), rank_(devices.ranks().rank()) {
    for (const std::size_t tensor : group) {
        for (const Box& box : share.boxes_[tensor]) parts_.push_back({tensor, box});
    }
    describe_parts(training::gather_results(devices.ranks(), "making room for the state", [&] {
        allocate(devices.device());
        std::string places;
        for (const ReferencePart& part : parts_) places += place_of(part) + '\n';
        return places;
    }));
}

void RankShards::allocate(const Device& device) {
    std::int64_t total = 0;
    for (ReferencePart& part : parts_) {
        part.memory.size = volume(part.box.shape) * width_of(share_.held_.tensors[part.tensor].dtype);
        total += round_up(part.memory.size, alignment);
    }
    buffer_ = device.allocate_resident(std::max(total, alignment));
    memory_ = {buffer_.get(), total, &device};
    std::int64_t offset = 0;
    for (ReferencePart& part : parts_) {
        part.memory = memory_.part(offset, part.memory.size);
        offset += round_up(part.memory.size, alignment);
    }
    scramble();
}

std::string RankShards::place_of(const ReferencePart& part) const {
    return fmt::format("{} {}", part.tensor, format_box(part.box));
}

/// As in a trainer, the main replica of a part is on the first rank that holds it.
void RankShards::describe_parts(const std::vector<std::string>& places_of_ranks) {
    std::set<std::string_view> held_earlier;
    for (int rank = 0; rank < rank_; ++rank) {
        for (const std::string_view place : split(places_of_ranks[rank], '\n')) held_earlier.insert(place);
    }
    const std::string_view top_key = share_.order_.top_key();
    for (const ReferencePart& part : parts_) {
        const Tensor& tensor = share_.held_.tensors[part.tensor];
        const training::TensorView view{part.memory.data, tensor.dtype, part.box.shape, part.memory.device};
        training::State& entry = (top_key.empty() ? state_ : state_[top_key])[tensor.name];
        if (is_whole()) {
            entry = view;
            continue;
        }
        const bool may_be_padded = share_.order_.trip.pads_vocabulary && recipes::is_vocabulary_tensor(tensor.name);
        entry.add(
            {view,
             tensor.shape,
             part.box.origin,
             {.replica = held_earlier.contains(place_of(part)) ? rank_ : 0, .allow_shape_mismatch = may_be_padded}});
    }
}

void RankShards::scramble() const {
    fill(memory_, scrambled);
}

void RankShards::copy_from(const ReferenceState& reference) const {
    reference.stream("Preparing the state", parts_,
                     [&](std::size_t part, std::int64_t offset, std::span<const std::byte> bytes) {
                         parts_[part].memory.part(offset, std::ssize(bytes)).copy_from_host(bytes.data());
                     });
}

std::vector<Finding> RankShards::differences_from(const ReferenceState& reference) const {
    std::mutex mutex;
    std::map<std::size_t, Mismatch> mismatches;
    reference.stream("Comparing", parts_,
                     [&](std::size_t number, std::int64_t offset, std::span<const std::byte> bytes) {
                         const ReferencePart& part = parts_[number];
                         const std::int64_t width = width_of(share_.model_.tensors[part.tensor].dtype);
                         const auto [count, first] = compare(part.memory.part(offset, std::ssize(bytes)), bytes, width);
                         if (count == 0) return;
                         const Dims index = index_in(part.box, offset / width + first);
                         const std::scoped_lock lock(mutex);
                         Mismatch& mismatch = mismatches[part.tensor];
                         if (mismatch.count == 0 || index < mismatch.first) mismatch.first = index;
                         mismatch.count += count;
                     });
    std::vector<Finding> findings;
    findings.reserve(mismatches.size());
    for (const auto& [tensor, mismatch] : mismatches) {
        const std::string& name = share_.model_.tensors[tensor].name;
        findings.push_back({fmt::format("rank {} loaded {} of '{}' wrong, the first at [{}]", rank_,
                                        counted(mismatch.count, "element"), name, fmt::join(mismatch.first, ", ")),
                            name, "", rank_, mismatch.first});
    }
    return findings;
}

}  // namespace shardwright::worker
