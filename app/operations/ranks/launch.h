#pragma once

#include <optional>
#include <vector>

#include "app/operations/ranks/launch_options.h"
#include "core/base/progress.h"

namespace shardwright::operations {

/// Work for `shardwright-worker`. Every rank gets the same.
struct WorkerJob {
    std::string task;     ///< A row of the worker's table of tasks.
    std::string request;  ///< JSON.
    int ranks;
    /// A folder that all the ranks can read, where the request is put for them.
    std::filesystem::path shared_folder;
};

/// The first rank that failed, died or fell silent.
struct RankFailure {
    int rank;  ///< -1 if the launcher does not tell.
    std::string message;
    std::string last_output;
};

struct LaunchOutcome {
    std::vector<std::string> results;  ///< What each rank's task returned, unless one failed.
    std::optional<RankFailure> failure;
};

/// Starts the ranks and follows them to their end. However it returns or throws, no process of theirs is left.
/// Throws if there is no worker or launcher, or if `progress` is cancelled. The ranks' progress is added to it.
[[nodiscard]] LaunchOutcome launch_workers(const WorkerJob& job, const LaunchOptions& options, Progress& progress,
                                           const RankListener& on_event = {});

/// The options as a shell reads them, each after a space.
[[nodiscard]] std::string launch_arguments(const LaunchOptions& options);

}  // namespace shardwright::operations
