#include "converters/formats/deepspeed/packing.h"

#include <algorithm>

#include "converters/formats/torch/saved_array.h"
#include "core/base/checked.h"
#include "core/checkpoint/tensor_assembly.h"

namespace shardwright::deepspeed {
namespace {

/// DeepSpeed pads a group so that each rank's part has a multiple of this many elements.
constexpr std::int64_t partition_alignment = 2;

}  // namespace

std::vector<Parameter> parameters_in(ValueRef shapes) {
    const ValueRef dict = shapes.plain();
    std::vector<Parameter> parameters;
    for (std::size_t i = 0; i < dict.size(); ++i) {
        const std::string name(dict.key(i).as_string());
        in_context(fmt::format("'{}'", name), [&] {
            parameters.push_back({name, torch::dims_from(dict[i])});
            std::ignore = checked_byte_count(parameters.back().shape, width_of(DType::float64));
        });
    }
    return parameters;
}

Packing Packing::by_group(std::span<const std::vector<Parameter>> groups, std::span<const Dims> gaps,
                          std::vector<int> parts) {
    Packing packing(std::move(parts), true);
    for (std::size_t group = 0; group < groups.size(); ++group) {
        if (!gaps.empty() && (gaps.size() != groups.size() || gaps[group].size() != groups[group].size())) {
            throw Error(ErrorKind::damaged, "'param_alignment_paddings' does not match 'param_shapes'");
        }
        std::int64_t used = 0;
        for (std::size_t i = 0; i < groups[group].size(); ++i) {
            const std::int64_t gap = !gaps.empty() && i > 0 ? gaps[group][i - 1] : 0;
            if (gap < 0) throw Error(ErrorKind::damaged, "'param_alignment_paddings' holds {}", gap);
            used = checked_add(used, gap);
            packing.slots_.push_back({groups[group][i], group, used});
            used = checked_add(used, volume(groups[group][i].shape));
        }
        const int ranks = packing.parts(group);
        packing.used_.push_back(used);
        packing.lengths_.push_back(checked_multiply(divide_up(used, partition_alignment * ranks), partition_alignment));
        std::ignore = checked_multiply(packing.lengths_.back(), ranks);
    }
    return packing;
}

Packing Packing::by_parameter(std::span<const Parameter> parameters, Dims lengths, int ranks) {
    Packing packing(std::vector<int>(lengths.size(), ranks), false);
    std::size_t vector = 0;
    std::int64_t offset = 0;
    const auto skip_full_vectors = [&] {
        for (; vector + 1 < lengths.size() && offset == lengths[vector]; ++vector) offset = 0;
    };
    for (const Parameter& parameter : parameters) {
        const std::int64_t piece = divide_up(volume(parameter.shape), ranks);
        if (piece > 0) skip_full_vectors();
        if (lengths.empty() || !shardwright::fits(offset, piece, lengths[vector])) {
            throw Error(ErrorKind::damaged, "the saved partitions have no room for '{}' ({}) when cut for {} ranks",
                        parameter.name, format_shape(parameter.shape), ranks);
        }
        packing.slots_.push_back({parameter, vector, offset});
        offset += piece;
    }
    skip_full_vectors();
    if (!lengths.empty() && offset != lengths[vector]) {
        throw Error(ErrorKind::damaged, "the saved partitions hold more elements than the parameters account for");
    }
    packing.lengths_ = std::move(lengths);
    return packing;
}

std::span<const Packing::Slot> Packing::slots_in(std::size_t vector) const {
    const auto found = std::ranges::equal_range(slots_, vector, {}, &Slot::vector);
    return {found.begin(), found.end()};
}

std::int64_t Packing::lean_length(std::size_t vector, int part) const {
    const std::int64_t most = lengths_[vector];
    return is_by_group_ ? std::clamp<std::int64_t>(used_[vector] - part * most, 0, most) : most;
}

bool Packing::fits(std::size_t vector, int part, const Dims& shape) const {
    return shape.size() == 1 && lean_length(vector, part) <= shape[0] && shape[0] <= lengths_[vector];
}

Packing::Run Packing::run_of(const Slot& slot, int part) const {
    const std::int64_t count = volume(slot.shape);
    const std::int64_t length = is_by_group_ ? lengths_[slot.vector] : divide_up(count, parts(slot.vector));
    // Where the part starts, counted from the parameter's first element.
    const std::int64_t start = part * length - (is_by_group_ ? slot.offset : 0);
    const std::int64_t first = std::clamp<std::int64_t>(start, 0, count);
    const std::int64_t end = std::clamp<std::int64_t>(start + length, 0, count);
    return {first, end - first, is_by_group_ ? first - start : slot.offset};
}

Tensor Packing::join(const Slot& slot, std::span<const Tensor> parts, Entry entry) const {
    const Box whole = Box::whole(slot.shape);
    TensorAssembly assembly(parts.front().dtype, slot.shape);
    for (int part = 0; part < std::ssize(parts); ++part) {
        const Run run = run_of(slot, part);
        if (run.count > 0) assembly.place_flat(parts[part], {{run.offset}, {run.count}}, whole, run.first);
    }
    Tensor tensor = std::move(assembly).finish(std::move(entry));
    tensor.sharding =
        fmt::format("flattened{} and cut over dp={}", is_by_group_ ? " with its group" : "", parts.size());
    return tensor;
}

}  // namespace shardwright::deepspeed
