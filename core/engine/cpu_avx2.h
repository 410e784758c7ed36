#pragma once

#include "core/engine/arithmetic.h"

/// The kernels of `cpu_arithmetic` that are written for AVX2 and FMA. They exist on x86-64 only, and need `has_avx2`.
namespace shardwright::avx2 {

void add_low_rank(const LowRankSum& sum);

/// For bfloat16 on both sides and a count that is a multiple of 16. Returns false, with `sums` as they were, if it
/// meets a number that is not finite or would not stay so.
[[nodiscard]] bool round_bfloat16_update(const Rounding& rounding, UpdateSums& sums);

}  // namespace shardwright::avx2
