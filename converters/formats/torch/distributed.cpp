#include "converters/formats/torch/distributed.h"

#include <algorithm>
#include <numeric>

#include "converters/formats/torch/storage_types.h"
#include "core/base/checked.h"
#include "core/layout/mesh.h"

namespace shardwright::torch {
namespace {

/// More would be no layout that a trainer makes.
constexpr std::int64_t max_parts = 1 << 16;

/// The indices that a rank holds along one axis, as stretches in the order in which it holds them.
using Stretches = std::vector<std::pair<std::int64_t, std::int64_t>>;

std::int64_t length_of(const Stretches& stretches) {
    std::int64_t length = 0;
    for (const auto& [begin, end] : stretches) length += end - begin;
    return length;
}

/// Appends to `kept` those of `held` at the positions of the one-axis box `positions`.
void keep(const Stretches& held, const Box& positions, Stretches& kept) {
    std::int64_t position = 0;
    for (const auto& [begin, end] : held) {
        const std::int64_t from = begin + std::max<std::int64_t>(positions.origin[0] - position, 0);
        const std::int64_t to = begin + std::min(positions.end(0) - position, end - begin);
        position += end - begin;
        if (from >= to) continue;
        if (!kept.empty() && kept.back().second == from) {
            kept.back().second = to;
        } else {
            kept.emplace_back(from, to);
        }
    }
}

/// Cuts `held` into `groups`, and keeps part `index` of `count` of each. With one group that is a plain `Shard`.
Stretches shard(const Stretches& held, std::int64_t groups, std::int64_t index, std::int64_t count) {
    if (groups < 1 || groups > max_parts / std::max<std::int64_t>(std::ssize(held), 1) || !fits(index, 1, count)) {
        throw Error(ErrorKind::damaged, "its placement does not fit its mesh");
    }
    const Box all = Box::whole({length_of(held)});
    Stretches kept;
    for (std::int64_t group = 0; group < groups; ++group) {
        keep(held, chunk(chunk(all, 0, group, groups), 0, index, count), kept);
    }
    return kept;
}

/// The number of ranks in a mesh layout's shape, which nests where mesh axes were flattened into one.
std::int64_t rank_count(ValueRef shape, std::size_t depth = 0) {
    if (shape.is(ValueKind::integer)) return shape.as_integer();
    if (depth > 4 || shape.size() > 16) throw Error(ErrorKind::damaged, "its mesh has no proper shape");
    std::int64_t count = 1;
    for (std::size_t i = 0; i < shape.size(); ++i) count = checked_multiply(count, rank_count(shape[i], depth + 1));
    return count;
}

/// The mesh axes in the order in which their placements apply: left to right, unless the spec has a `shard_order`.
std::vector<std::size_t> placement_order(ValueRef spec) {
    std::vector<std::size_t> order(spec.attribute("placements").size());
    std::iota(order.begin(), order.end(), 0);
    const ValueRef entries = spec.find_attribute("shard_order");
    for (std::size_t i = 0; entries.is(ValueKind::tuple) && i < entries.size(); ++i) {
        for (const std::int64_t axis : dims_from(entries[i].part(ObjectPart::arguments)[1])) {
            const auto at = std::ranges::find(order, static_cast<std::size_t>(axis));
            if (at != order.end()) std::rotate(at, at + 1, order.end());
        }
    }
    return order;
}

std::vector<Stretches> held_indices(ValueRef spec, const Dims& shape, const Dims& coordinates) {
    std::vector<Stretches> held;
    for (const std::int64_t extent : shape) held.push_back({{0, extent}});
    for (const std::size_t mesh_axis : placement_order(spec)) {
        const ValueRef placement = spec.attribute("placements")[mesh_axis];
        const std::string_view kind = placement.type_name();
        const std::int64_t count = mesh_extent(spec.attribute("mesh"), mesh_axis);
        if (kind == "Replicate" || count == 1) continue;
        if (kind != "Shard" && kind != "_StridedShard") {
            throw Error(ErrorKind::unsupported, "it is placed as {}, which is not a slice of the whole tensor",
                        describe(placement));
        }
        std::int64_t axis = placement.attribute("dim").as_integer();
        if (axis < 0) axis += std::ssize(shape);
        if (!fits(axis, 1, std::ssize(shape)) || mesh_axis >= coordinates.size()) {
            throw Error(ErrorKind::damaged, "its placement does not fit its shape or its mesh");
        }
        const std::int64_t groups = kind == "Shard" ? 1 : placement.attribute("split_factor").as_integer();
        Stretches& along = held[static_cast<std::size_t>(axis)];
        along = shard(along, groups, coordinates[mesh_axis], count);
    }
    return held;
}

/// One part for each combination of stretches.
std::vector<LocalShare::Part> parts_of(const SavedArray& local, const std::vector<Stretches>& held) {
    std::vector<LocalShare::Part> parts{{Box::whole(local.shape), local}};
    for (std::size_t axis = 0; axis < held.size(); ++axis) {
        std::vector<LocalShare::Part> finer;
        for (LocalShare::Part& part : parts) {
            for (const auto& [begin, end] : held[axis]) {
                part.box.origin[axis] = begin;
                part.box.shape[axis] = part.array.shape[axis] = end - begin;
                finer.push_back(part);
                part.array.offset = checked_add(part.array.offset, checked_multiply(end - begin, local.strides[axis]));
            }
            if (std::ssize(finer) > max_parts) throw Error(ErrorKind::unsupported, "it is cut into too many parts");
        }
        parts = std::move(finer);
    }
    return parts;
}

SavedArray local_array(ValueRef value) {
    std::optional<SavedArray> array = saved_array(value);
    if (!array || array->strides.size() != array->shape.size()) {
        throw Error(ErrorKind::unsupported, "its local part is not a dense tensor but {}", describe(value));
    }
    return std::move(*array);
}

DType required_dtype(ValueRef symbol) {
    const std::optional<DType> dtype = dtype_of_symbol(symbol);
    if (!dtype) throw Error(ErrorKind::unsupported, "its dtype is {}", describe(symbol));
    return *dtype;
}

/// `wrapper` is `(class, dtype, shape, ...)`.
LocalShare dtensor_share(ValueRef wrapper, ValueRef state) {
    const ValueRef fields = state.is(ValueKind::tuple) ? state[1] : state;
    const ValueRef spec = fields.find("_spec");
    LocalShare share{required_dtype(wrapper[1]), dims_from(wrapper[2]), {}};
    std::ignore = checked_byte_count(share.shape, width_of(share.dtype));
    const ValueRef coordinates = spec.attribute("mesh").attribute("_coordinate_on_dim");
    if (coordinates.is(ValueKind::none)) return share;  // This rank is outside the tensor's mesh.

    share.coordinates = dims_from(coordinates);
    std::int64_t ranks = 1;
    for (std::size_t axis = 0; axis < spec.attribute("placements").size(); ++axis) {
        ranks =
            std::min<std::int64_t>(checked_multiply(ranks, mesh_extent(spec.attribute("mesh"), axis)), Mesh::max_ranks);
    }
    share.mesh_ranks = static_cast<int>(std::max<std::int64_t>(ranks, 0));
    const std::vector<Stretches> held = held_indices(spec, share.shape, share.coordinates);
    const SavedArray local = local_array(fields.find("_local_tensor"));
    Dims expected(held.size());
    std::ranges::transform(held, expected.begin(), length_of);
    if (volume(expected) == 0 && volume(local.shape) == 0) return share;
    if (expected != local.shape) {
        throw Error(ErrorKind::damaged, "its local part has the shape {}, but its placement gives {}",
                    format_shape(local.shape), format_shape(expected));
    }
    share.parts = parts_of(local, held);
    return share;
}

/// `state` is `(local shards, metadata of the whole, ...)`.
LocalShare sharded_tensor_share(ValueRef state) {
    const ValueRef properties = state[1].attribute("tensor_properties").part(ObjectPart::state);
    LocalShare share{required_dtype(properties[0]), dims_from(state[1].attribute("size")), {}};
    for (std::size_t i = 0; i < state[0].size(); ++i) {
        const ValueRef metadata = state[0][i].attribute("metadata");
        LocalShare::Part part{
            {dims_from(metadata.attribute("shard_offsets")), dims_from(metadata.attribute("shard_sizes"))},
            local_array(state[0][i].attribute("tensor"))};
        if (volume(part.array.shape) == 0) continue;
        if (part.box.shape != part.array.shape) throw Error(ErrorKind::damaged, "a shard has not the shape it claims");
        share.parts.push_back(std::move(part));
    }
    return share;
}

}  // namespace

std::int64_t mesh_extent(ValueRef mesh, std::size_t axis) {
    const ValueRef layout = mesh.find_attribute("_layout");
    if (!layout) {
        const auto ranks = saved_array(mesh.attribute("mesh"));
        if (!ranks || axis >= ranks->shape.size()) throw Error(ErrorKind::damaged, "its mesh has no proper shape");
        return ranks->shape[axis];
    }
    if (const ValueRef axes = layout.find_attribute("axes")) return rank_count(axes[axis].attribute("shape"));
    const ValueRef shape = layout.attribute("shape");
    return rank_count(shape.is(ValueKind::integer) ? shape : shape[axis]);
}

std::optional<LocalShare> local_share(ValueRef value) {
    value = without_parameter(value);
    if (!value.is(ValueKind::object)) return std::nullopt;
    // Classes go by their last name, since their packages have moved between releases.
    const ValueRef arguments = value.part(ObjectPart::arguments);
    const bool is_typed = is_typed_rebuild(value);
    const std::string_view type = is_typed ? arguments[1].type_name() : value.type_name();
    std::optional<LocalShare> share;
    if (type == "DTensor" && is_typed) share = dtensor_share(arguments[2], arguments[3]);
    if (type == "ShardedTensor") share = sharded_tensor_share(is_typed ? arguments[3] : value.part(ObjectPart::state));
    if (share &&
        !std::ranges::all_of(share->parts, [&](const auto& part) { return part.array.dtype == share->dtype; })) {
        throw Error(ErrorKind::damaged, "its local part is not of its dtype, {}", name_of(share->dtype));
    }
    return share;
}

}  // namespace shardwright::torch
