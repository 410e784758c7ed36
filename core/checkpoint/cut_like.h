#pragma once

#include "core/checkpoint/entry.h"

namespace shardwright {

/// `tensor`, showing the shards of `model`, whose place it takes, so that a checkpoint keeps its layout. Along an axis
/// of another extent, the cuts move in proportion. Both must have the same number of axes.
[[nodiscard]] Tensor cut_like(Tensor tensor, const Tensor& model);

}  // namespace shardwright
