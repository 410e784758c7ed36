#pragma once

#include <span>
#include <vector>

#include "core/analysis/hypothesis_tester.h"

namespace shardwright {

/// For each of `rights`, the position of one of `lefts` that has another name but the same dtype, shape and bits. No
/// position is given twice; among equals, the most similar name is taken. Tensors that look constant, such as fresh
/// biases, match only if their names end alike.
[[nodiscard]] std::vector<std::optional<std::size_t>> match_by_content(HypothesisTester& tester,
                                                                       std::span<const Tensor* const> lefts,
                                                                       std::span<const Tensor* const> rights);

}  // namespace shardwright
