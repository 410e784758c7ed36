#pragma once

#include "core/analysis/statistics.h"
#include "core/engine/reductions.h"

namespace shardwright::checks {

/// The little that tells whether floating-point numbers are sound. It costs a small part of what a Summary does.
struct FiniteScan {
    std::int64_t count = 0;
    std::int64_t nans = 0;
    std::int64_t infinities = 0;
    /// Of the finite numbers: the greatest magnitude, and the sum of their squares to about six digits.
    Wide peak = 0;
    Wide squares = 0;

    void merge(const FiniteScan& other);

    /// As much as `flag_odd_shards` needs. Zeros and subnormals are counted only if there is nothing else.
    [[nodiscard]] Statistics statistics(DType dtype) const;
};

[[nodiscard]] FiniteScan screen(const Device& device, Elements elements, std::int64_t count);

}  // namespace shardwright::checks
