#pragma once

#include "core/analysis/compare_tensors.h"
#include "core/analysis/hypothesis_tester.h"

namespace shardwright {

/// A way to make the right of the left, if there is one: padded, cast, transposed, reordered or scaled.
[[nodiscard]] std::optional<Explanation> explain_by_transform(HypothesisTester& tester, const TensorPair& pair);

/// What the first pass shows by itself: NaN or infinity on one side, or all differences in one shard.
[[nodiscard]] std::optional<Explanation> explain_by_place(const TensorPair& pair);

/// What is worth saying of a mismatch that has no explanation, or "".
[[nodiscard]] std::string remark_on(const TensorPair& pair);

}  // namespace shardwright
