#include "app/launch/launch.h"

#include <algorithm>
#include <cmath>

#include "app/launch/job_folder.h"
#include "app/launch/rank_group.h"
#include "app/launch/rank_watch.h"
#include "app/launch/scratch_folder.h"
#include "core/base/text.h"

namespace shardwright::launch {
namespace {

/// A clock that counts nanoseconds can still hold it.
constexpr double longest_timeout_seconds = 1e9;

void follow(RankGroup& group, RankWatch& watch, const Progress& progress) {
    while (!watch.failure()) {
        progress.throw_if_cancelled();
        const std::optional<int> status = group.listen([&](std::string_view line) { watch.hear(line); });
        if (status) return watch.hear_of_exit(*status);
        if (watch.are_all_done() && (group.outlives_jobs() || watch.is_all_quiet())) return;
        watch.look_for_hang();
    }
}

}  // namespace

LaunchOutcome launch_workers(const WorkerJob& job, const api::LaunchOptions& options, Progress& progress,
                             const api::RankListener& on_event) {
    require_valid(options);
    if (job.ranks < 1) throw Error(ErrorKind::usage, "the number of ranks must be at least 1, and is {}", job.ranks);
    const ScratchFolder scratch(job.shared_folder, ".shardwright-ranks-");
    const JobFolder folder{scratch.path()};
    const std::chrono::duration<double> timeout(std::min(options.timeout_seconds, longest_timeout_seconds));
    folder.post({job.task, job.request, job.ranks, std::chrono::ceil<std::chrono::milliseconds>(timeout)});

    progress.begin("Starting the ranks");
    RankWatch watch(job.ranks, options.timeout_seconds, progress, on_event, [start = std::chrono::steady_clock::now()] {
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    });
    {
        const std::unique_ptr<RankGroup> group = start_ranks(job, folder, options);
        follow(*group, watch, progress);
        if (watch.failure()) return {{}, watch.failure()};
        group->release();
    }
    LaunchOutcome outcome;
    for (int rank = 0; rank < job.ranks; ++rank) outcome.results.push_back(folder.result_of(rank));
    return outcome;
}

std::string describe(const RankFailure& failure) {
    return failure.message + (failure.last_output.empty() ? "" : "\nLast output:\n" + failure.last_output);
}

void require_valid(const api::LaunchOptions& options) {
    if (!std::isfinite(options.timeout_seconds) || options.timeout_seconds <= 0) {
        throw Error(ErrorKind::usage, "--timeout must be a positive number of seconds, and is {}",
                    options.timeout_seconds);
    }
    if (options.host_file.empty()) return;
    if (!trim(options.launcher).empty()) {
        throw Error(ErrorKind::usage,
                    "--hostfile is for the default mpirun. Name the hosts within --launcher instead.");
    }
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(options.host_file, ignored)) {
        throw Error(ErrorKind::not_found, "there is no host file {}", options.host_file.string());
    }
}

}  // namespace shardwright::launch
