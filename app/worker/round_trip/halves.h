#pragma once

#include "app/worker/tasks.h"

/// The two tasks of a round trip. Each takes a TripOrder and gives a TripResult.
namespace shardwright::worker {

/// Holds the state in the first layout, and saves it.
[[nodiscard]] std::string save_half(const std::string& request, const RankContext& context);

/// Loads that in the second layout, and compares it with the state.
[[nodiscard]] std::string load_half(const std::string& request, const RankContext& context);

}  // namespace shardwright::worker
