#pragma once

#include "core/analysis/compare_tensors.h"

namespace shardwright {

/// An explanation can be true and still hide a loss: numbers that a cast has made zeros, or extra rows that are no
/// padding. This adds the loss to the explanation of `pair`, if it has one, or turns that into a remark.
void disclose_losses(const Engine& engine, TensorPair& pair);

}  // namespace shardwright
