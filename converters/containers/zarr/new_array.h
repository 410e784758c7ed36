#pragma once

#include <string>

#include "core/tensor/box.h"
#include "core/tensor/dtype.h"

/// Planning arrays of zarr 2, whose chunks are plain bytes in C order.
namespace shardwright::zarr {

/// Whether TensorStore has the type.
[[nodiscard]] bool has_dtype(DType dtype);

/// The content of `.zarray`.
[[nodiscard]] std::string version_2_text(DType dtype, const Dims& shape, const Dims& chunk_shape);

/// The key of the chunk at `cell` in the grid, relative to the array.
[[nodiscard]] std::string version_2_key(const Dims& cell);

/// The regular grid that comes nearest to shards whose largest extents are `shard_shape`. Shards that are all equal are
/// its chunks, unless they have more than `max_elements`; then each is cut further. A chunk at the edge has padding
/// only after its last element, so its part of the array is one range of bytes.
[[nodiscard]] Dims chunk_shape_for(const Dims& shape, const Dims& shard_shape, std::int64_t max_elements);

}  // namespace shardwright::zarr
