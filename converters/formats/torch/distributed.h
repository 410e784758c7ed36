#pragma once

#include <optional>
#include <vector>

#include "converters/formats/torch/saved_array.h"

namespace shardwright::torch {

/// One rank's share of a DTensor or a ShardedTensor.
struct LocalShare {
    struct Part {
        Box box;           ///< In the whole tensor.
        SavedArray array;  ///< Shaped as the box.
    };

    DType dtype;
    Dims shape;  ///< Of the whole tensor.
    std::vector<Part> parts;
    /// The rank's place in a DTensor's mesh. Ranks that have the same place are in different meshes.
    Dims coordinates = {};
    int mesh_ranks = 0;  ///< 0 for a ShardedTensor.
};

/// The number of ranks along an axis of a pickled DeviceMesh.
[[nodiscard]] std::int64_t mesh_extent(ValueRef mesh, std::size_t axis);

/// Nothing if `value` is neither. Throws if its placement is not a slice, as `Partial` is not.
[[nodiscard]] std::optional<LocalShare> local_share(ValueRef value);

}  // namespace shardwright::torch
