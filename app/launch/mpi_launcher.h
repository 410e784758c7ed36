#pragma once

#include "converters/api/launcher.h"

namespace shardwright::api {

/// Runs `shardwright-worker` under mpirun, or under the launcher that a request names.
extern const Launcher mpi_launcher;

/// Two of its parts, as `Launcher` describes them.
void require_valid(const RoundTripRequest& request);
[[nodiscard]] RoundTripReport run_round_trips(const InputRequest& source, const RoundTripRequest& request,
                                              const EngineOptions& engine, Progress& progress,
                                              const CheckListener& on_check, const RankListener& on_event);

}  // namespace shardwright::api
