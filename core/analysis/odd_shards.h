#pragma once

#include <span>

#include "core/analysis/expectation.h"
#include "core/analysis/statistics.h"

namespace shardwright {

/// Sets the `oddity` of those shards of one floating-point tensor that are unlike the others.
void flag_odd_shards(std::span<ShardStatistics> shards, const Expectation& expected);

}  // namespace shardwright
