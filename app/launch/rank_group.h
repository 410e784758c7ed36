#pragma once

#include <memory>

#include "app/launch/job_folder.h"
#include "app/launch/launch.h"
#include "app/launch/rank_message.h"

namespace shardwright::launch {

/// Set by a worker that has joined an MPI job, for the program that it starts: the descriptor that takes job folders.
inline constexpr const char* joined_job_variable = "SHARDWRIGHT_JOINED_JOB";

/// The ranks at work on one job. Its destruction ends them.
class RankGroup {
public:
    RankGroup() = default;
    RankGroup(const RankGroup&) = delete;
    RankGroup& operator=(const RankGroup&) = delete;
    virtual ~RankGroup() = default;

    /// Waits a moment, and passes on what was printed. Returns the launcher's exit status once all has been passed on.
    virtual std::optional<int> listen(const LineListener& on_line) = 0;

    /// Whether the ranks stay for the next job, so that there is no exit to wait for.
    [[nodiscard]] virtual bool outlives_jobs() const = 0;
    /// Says that the job is done, and the ranks are fit for another.
    virtual void release() {}
};

/// Starts the launcher, or turns to the MPI job that this program runs for.
[[nodiscard]] std::unique_ptr<RankGroup> start_ranks(const WorkerJob& job, const JobFolder& folder,
                                                     const api::LaunchOptions& options);

}  // namespace shardwright::launch
