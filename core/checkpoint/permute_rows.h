#pragma once

#include "core/checkpoint/entry.h"

namespace shardwright {

/// Reorders each block of `order.size()` indices of the first axis: row i of a block becomes what row `order[i]` was.
/// Throws unless the blocks fill the axis.
[[nodiscard]] Tensor permute_rows(const Tensor& tensor, Dims order);

}  // namespace shardwright
