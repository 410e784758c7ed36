#pragma once

#include <span>

#include "core/analysis/statistics.h"

namespace shardwright {

/// Sets the `oddity` of those shards of one floating-point tensor that are unlike the others. Rows from `true_rows` on
/// may hold any finite numbers.
void flag_odd_shards(std::span<ShardStatistics> shards, std::optional<std::int64_t> true_rows);

}  // namespace shardwright
