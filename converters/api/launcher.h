#pragma once

#include "converters/api/round_trip.h"

namespace shardwright::api {

struct ConvertRequest;
struct PreparedConversion;

/// Starts the processes that a request with ranks needs. The library starts none: the programs pass app/launch's.
struct Launcher {
    /// These two throw what is wrong with the request itself, without starting a rank or reading a tensor.
    void (*check_options)(const LaunchOptions& options);
    void (*check_round_trips)(const RoundTripRequest& request);

    /// Has the request's ranks each write a share of the tensors into the files at `staged`. Returns their receipts,
    /// and adds what they counted to the tallies of a merge.
    std::vector<std::string> (*write_shares)(const ConvertRequest& request, const PreparedConversion& prepared,
                                             const std::filesystem::path& staged, Progress& progress);

    /// A rank that differs, fails, dies or hangs is a failed check. Not being able to start ranks at all is an Error.
    /// `source` is not opened for a synthetic state. The listeners may be empty. Events count from the first launch.
    RoundTripReport (*run_round_trips)(const InputRequest& source, const RoundTripRequest& request,
                                       const EngineOptions& engine, Progress& progress, const CheckListener& on_check,
                                       const RankListener& on_event);

    /// Throws what the index of `source` tells against the round trips, such as a layout that does not divide it.
    void (*check_fit)(const InputRequest& source, const RoundTripRequest& request) = nullptr;
};

/// Throws if it is null.
[[nodiscard]] inline const Launcher& required(const Launcher* launcher) {
    if (launcher == nullptr) throw Error(ErrorKind::usage, "this program cannot start ranks");
    return *launcher;
}

}  // namespace shardwright::api
