#pragma once

#include "converters/api/launcher.h"

namespace shardwright::launch {

/// Runs `shardwright-worker` under mpirun, or under the launcher that a request names.
extern const api::Launcher mpi_launcher;

/// Three of its parts, as `Launcher` describes them.
void require_valid(const api::RoundTripRequest& request);
void require_fit(const api::InputRequest& source, const api::RoundTripRequest& request);
[[nodiscard]] api::RoundTripReport run_round_trips(const api::InputRequest& source,
                                                   const api::RoundTripRequest& request, const EngineOptions& engine,
                                                   Progress& progress, const api::CheckListener& on_check,
                                                   const api::RankListener& on_event);

}  // namespace shardwright::launch
