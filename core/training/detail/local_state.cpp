#include "core/training/detail/local_state.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/base/checked.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::training::detail {
namespace {

constexpr std::string_view cell_infix = "/shard_";

Memory memory_of(const TensorView& view) {
    const std::int64_t size = checked_byte_count(view.shape, width_of(view.dtype));
    if (view.device == nullptr || (view.data == nullptr && size > 0)) {
        throw Error(ErrorKind::usage, "its data or its device is a null pointer");
    }
    return {static_cast<std::byte*>(view.data), size, view.device};
}

/// Covers the C-order elements [begin, end) of `box` with boxes, in order. The axes before `axis` have extent 1.
void cover(const Box& box, std::size_t axis, std::int64_t begin, std::int64_t end, std::vector<Box>& parts) {
    if (begin >= end) return;
    const std::int64_t count = volume(box.shape);
    if (end - begin == count) {
        parts.push_back(box);
        return;
    }
    const std::int64_t row = count / box.shape[axis];
    while (begin < end) {
        Box rows = box;
        rows.origin[axis] += begin / row;
        rows.shape[axis] = begin % row == 0 ? std::max<std::int64_t>((end - begin) / row, 1) : 1;
        const std::int64_t first = begin - begin % row;
        const std::int64_t stop = std::min(end, first + rows.shape[axis] * row);
        cover(rows, axis + 1, begin - first, stop - first, parts);
        begin = stop;
    }
}

void add_blocks(const ShardedTensor& shard, std::vector<Block>& blocks) {
    const Memory memory = memory_of(shard.local);
    const std::optional<FlattenedRange>& range = shard.options.flattened_range;
    Box box{shard.global_offset, range ? range->shape : shard.local.shape};
    box.shape.insert(box.shape.begin(), shard.options.prepended_axes, 1);
    std::ignore = checked_byte_count(shard.global_shape, width_of(shard.local.dtype));
    if (box.origin.size() != box.axes() || !lies_inside(box, shard.global_shape)) {
        throw Error(ErrorKind::usage, "a part of shape {} at offset [{}] does not fit its global shape {}",
                    format_shape(box.shape), fmt::join(box.origin, ", "), format_shape(shard.global_shape));
    }
    const std::int64_t begin = range ? range->begin : 0;
    const std::int64_t count = volume(shard.local.shape);
    if (!fits(begin, count, volume(box.shape))) {
        throw Error(ErrorKind::usage, "a flattened range of {} elements from {} does not fit a part of shape {}", count,
                    begin, format_shape(box.shape));
    }
    std::vector<Box> parts;
    cover(box, 0, begin, begin + count, parts);
    std::int64_t offset = 0;
    for (Box& part : parts) {
        const std::int64_t size = volume(part.shape) * width_of(shard.local.dtype);
        blocks.push_back({std::move(part), memory.part(offset, size), shard.options.replica == 0});
        offset += size;
    }
}

LocalTensor tensor_of(const Entry& entry, const State::Shards& shards, bool is_sharded) {
    if (shards.empty()) throw Error(ErrorKind::usage, "it is a sharded tensor without parts");
    const ShardedTensor& first = shards.front();
    LocalTensor tensor{entry, first.local.dtype, first.global_shape, is_sharded, first.options.allow_shape_mismatch};
    for (const ShardedTensor& shard : shards) {
        if (shard.local.dtype != tensor.dtype || shard.global_shape != tensor.shape ||
            shard.options.allow_shape_mismatch != tensor.allows_shape_mismatch) {
            throw Error(ErrorKind::usage, "its parts disagree on the dtype, the global shape or allow_shape_mismatch");
        }
        add_blocks(shard, tensor.blocks);
    }
    return tensor;
}

}  // namespace

std::string cell_name(const std::string& key, const Dims& offset, const Dims& shape) {
    return fmt::format("{}{}{}_{}", key, cell_infix, fmt::join(offset, "."), fmt::join(shape, "."));
}

std::optional<std::string> key_of_cell(const std::string& name) {
    const std::size_t at = name.rfind(cell_infix);
    if (at == std::string::npos || name.find_first_not_of("0123456789._", at + cell_infix.size()) < name.size()) {
        return std::nullopt;
    }
    return name.substr(0, at);
}

LocalState::LocalState(State& state) {
    add(state, {});
    require_distinct_names();
    wait_for_devices();
}

void LocalState::add(State& state, const KeyPath& path) {
    if (path.size() > max_nesting) throw Error(ErrorKind::usage, "the state contains itself");
    if (auto* members = std::get_if<State::Members>(&state.content())) {
        for (auto& [key, member] : *members) {
            KeyPath longer = path;
            longer.push_back({key});
            add(member, longer);
        }
    } else if (Stateful** object = std::get_if<Stateful*>(&state.content())) {
        if (*object == nullptr) throw Error(ErrorKind::usage, "'{}' is a null pointer", name_of(path));
        add(statefuls_.emplace_back(*object, (*object)->state_dict()).second, path);
    } else if (path.empty()) {
        throw Error(ErrorKind::usage, "the state must be a dict or a Stateful object, so that its entries have names");
    } else {
        const Entry entry{name_of(path), path};
        in_entry(entry.name, [&] { add_leaf(state.content(), entry); });
    }
}

void LocalState::add_leaf(State::Content& content, const Entry& entry) {
    if (const auto* whole = std::get_if<TensorView>(&content)) {
        tensors.push_back(tensor_of(entry, {ShardedTensor::from_rank_offsets(*whole, {})}, false));
    } else if (const auto* shards = std::get_if<State::Shards>(&content)) {
        tensors.push_back(tensor_of(entry, *shards, true));
    } else if (auto* value = std::get_if<Value>(&content)) {
        values.push_back({entry, value});
    } else {
        for (ShardedObject& object : std::get<State::Objects>(content)) {
            const Dims& offset = object.global_offset;
            if (offset.empty() || !lies_inside({offset, Dims(offset.size(), 1)}, object.global_shape)) {
                throw Error(ErrorKind::usage, "the offset [{}] is no cell of the grid {}", fmt::join(offset, ", "),
                            format_shape(object.global_shape));
            }
            values.push_back({entry, &object.value, &object});
        }
    }
}

void LocalState::require_distinct_names() const {
    std::set<std::string_view> names;
    const auto claim = [&](const Entry& entry) {
        if (names.insert(entry.name).second) return;
        throw Error(ErrorKind::usage, "two entries of the state are called '{}' once their keys are joined with dots",
                    entry.name);
    };
    std::ranges::for_each(tensors, claim);
    for (std::size_t i = 0; i < values.size(); ++i) {
        const bool is_next_cell = i > 0 && values[i].object != nullptr && values[i - 1].object != nullptr &&
                                  values[i - 1].name == values[i].name;
        if (!is_next_cell) claim(values[i]);
    }
}

void LocalState::wait_for_devices() const {
    std::set<const Device*> devices;
    for (const LocalTensor& tensor : tensors) {
        for (const Block& block : tensor.blocks) devices.insert(block.memory.device);
    }
    for (const Device* device : devices) device->synchronize();
}

void LocalState::hand_back() const {
    for (auto stateful = statefuls_.rbegin(); stateful != statefuls_.rend(); ++stateful) {
        stateful->first->load_state_dict(stateful->second);
    }
}

}  // namespace shardwright::training::detail
