#pragma once

#include "app/launch/round_trip/job.h"

/// What the index of a model tells about a round trip, before any rank is started.
namespace shardwright::launch {

/// Why the trip is skipped, or "". Throws where it is the request that is wrong.
[[nodiscard]] std::string obstacle_to(const TripOrder& order, const Checkpoint& model,
                                      const api::RoundTripRequest& request);

/// How many tensors the layouts leave whole for want of a rule. Throws if a layout does not divide the model.
[[nodiscard]] std::size_t count_uncovered(const TripOrder& order, const Checkpoint& model);

/// Flat optimizer buckets would come through bit for bit, and be of no use to a trainer with another layout.
[[nodiscard]] std::vector<Finding> state_bound_elsewhere(Checkpoint model, const api::RoundTrip& trip);

}  // namespace shardwright::launch
