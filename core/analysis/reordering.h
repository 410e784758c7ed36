#pragma once

#include "core/analysis/compare_tensors.h"
#include "core/analysis/hypothesis_tester.h"

namespace shardwright {

/// Whether the right is the left with its slices along one axis in another order: RoPE's other one, or any.
[[nodiscard]] std::optional<Explanation> explain_by_order(HypothesisTester& tester, const TensorPair& pair);

/// What the slices along `axis` are called: "row", "column", or "axis-0 slice".
[[nodiscard]] std::string slice_noun(const Dims& shape, std::size_t axis);

}  // namespace shardwright
