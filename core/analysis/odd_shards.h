#pragma once

#include <span>

#include "core/analysis/statistics.h"

namespace shardwright {

/// Nothing for a tensor without padding.
[[nodiscard]] std::optional<std::int64_t> true_rows_in(const TrueRows& rows, const Tensor& tensor);

/// Sets the `oddity` of those shards of one floating-point tensor that are unlike the others. Rows from `true_rows` on
/// may hold any finite numbers.
void flag_odd_shards(std::span<ShardStatistics> shards, std::optional<std::int64_t> true_rows);

}  // namespace shardwright
