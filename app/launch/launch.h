#pragma once

#include <optional>
#include <vector>

#include "converters/api/launch_options.h"
#include "core/base/error.h"
#include "core/base/progress.h"

namespace shardwright::launch {

/// Work for `shardwright-worker`. Every rank gets the same.
struct WorkerJob {
    std::string task;     ///< A row of the worker's table of tasks.
    std::string request;  ///< Any bytes. request_json.h helps to make them.
    int ranks;
    /// A folder that all the ranks can read and write, where the request and the results are put for a while.
    std::filesystem::path shared_folder;
    /// Removed once the ranks have ended, if this process is killed while they run.
    std::filesystem::path leftovers = {};
};

/// The first rank that failed, died or fell silent.
struct RankFailure {
    int rank;             ///< -1 if the launcher does not tell.
    std::string message;  ///< It names the rank.
    std::string last_output;
    ErrorKind kind = ErrorKind::io;  ///< Of what the task threw.
};

/// The message, and below it the last output.
[[nodiscard]] std::string describe(const RankFailure& failure);

struct LaunchOutcome {
    std::vector<std::string> results;  ///< What each rank's task returned, unless one failed.
    std::optional<RankFailure> failure;
};

/// Starts the ranks and follows them to their end. However it returns or throws, no process of theirs is left.
/// Throws if the ranks cannot be started, or if `progress` is cancelled. `progress` shows the stage of rank 0, with the
/// bytes of all ranks in that stage.
///
/// In a program that `shardwright-worker` started inside an MPI job, the first ranks of that job do the work. After a
/// failure they cannot be used again.
[[nodiscard]] LaunchOutcome launch_workers(const WorkerJob& job, const api::LaunchOptions& options, Progress& progress,
                                           const api::RankListener& on_event = {});

/// False once the ranks of a joined MPI job have failed.
[[nodiscard]] bool can_launch();

/// Throws what is wrong with the options themselves.
void require_valid(const api::LaunchOptions& options);

}  // namespace shardwright::launch
