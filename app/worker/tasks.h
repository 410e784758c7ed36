#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/base/progress.h"
#include "core/ranks/communicator.h"

namespace shardwright::worker {

/// What a task has to work with.
struct RankContext {
    /// A rank that waits in one of its calls is not taken for hung.
    training::Communicator& ranks;
    /// Is shown by the program that launched the ranks.
    Progress& progress;
    /// Ends the rank's phase, if it is in one, and begins the one named, unless the name is empty.
    std::function<void(std::string_view)> enter_phase;
    /// Its place among the ranks on this machine, and their number.
    int rank_on_host;
    int ranks_on_host;
    /// How long a rank may make no progress.
    std::chrono::milliseconds timeout;
    /// Wraps a Communicator of the task's own, so that waiting in it counts as in `ranks`.
    std::function<std::unique_ptr<training::Communicator>(training::Communicator&)> watched;
};

/// Runs on every rank, and returns that rank's result. What it throws ends the job, and what it prints goes to the log.
using Task = std::string (*)(const std::string& request, const RankContext& context);

/// Throws if there is none.
[[nodiscard]] Task task_named(std::string_view name);

}  // namespace shardwright::worker
