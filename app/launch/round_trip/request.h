#pragma once

#include "app/launch/round_trip/suite.h"

/// What a RoundTripRequest says by itself, before a checkpoint is opened.
namespace shardwright::launch {

/// The suite that it names, or one of its only trip. Throws if it has both or neither.
[[nodiscard]] TripSuite suite_of(const api::RoundTripRequest& request);

/// The folder in which each trip makes a scratch folder.
[[nodiscard]] std::filesystem::path scratch_parent(const api::RoundTripRequest& request);

}  // namespace shardwright::launch
