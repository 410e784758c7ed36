#include "app/worker/rank.h"

#include <unistd.h>

#include <algorithm>

#include "app/launch/job_folder.h"
#include "app/worker/reporter.h"
#include "app/worker/tasks.h"
#include "core/base/units.h"
#include "core/mpi/mpi_communicator.h"

namespace shardwright::worker {
namespace {

using namespace std::chrono_literals;
using launch::host_name;
using launch::JobFolder;
using launch::PostedJob;
using training::MpiCommunicator;
using Kind = RankMessage::Kind;

/// It is for the launching program to tell a hang from a long wait, since that hears all ranks.
constexpr training::MpiOptions patient{.timeout = std::chrono::years(1)};

/// The other ranks may be inside a collective, so MPI is not finalised and no destructor runs.
[[noreturn]] void give_up(const Reporter& reporter, Kind kind, const std::string& text) {
    reporter.send(kind, text);
    _exit(exit_trouble);
}

void or_give_up(const Reporter& reporter, const std::function<void()>& work) {
    try {
        work();
    } catch (const Error& error) {
        give_up(reporter, Kind::failed, launch::error_text(error));
    } catch (const std::bad_alloc&) {
        give_up(reporter, Kind::failed, launch::error_text(Error(ErrorKind::io, "out of memory")));
    } catch (const std::exception& failure) {
        give_up(reporter, Kind::failed, launch::error_text(Error(ErrorKind::io, "{}", failure.what())));
    }
}

PostedJob read_job(const JobFolder& folder, const Reporter& reporter) {
    try {
        return folder.job();
    } catch (const Error& error) {
        give_up(reporter, Kind::refused,
                fmt::format("a rank on {} cannot read its job: {}. All ranks must see the same --scratch or target.",
                            host_name(), error.what()));
    }
}

/// Often enough for a progress bar and for a short timeout, but with no flood from many ranks.
std::chrono::milliseconds pulse_interval(const PostedJob& job) {
    return std::max(10ms, std::min(std::max(200ms, 200ms * job.ranks / 64), job.timeout / 8));
}

void open_job(const JobFolder& folder, const PostedJob& job, Reporter& reporter) {
    reporter.send(Kind::opened, folder.path.string());
    reporter.send(Kind::output, fmt::format("started on {} as process {}", host_name(), getpid()));
    reporter.start_pulses(pulse_interval(job));
}

/// Every rank of `world` calls it. Those beyond the number that the job wants have nothing to do.
void run_job(const JobFolder& folder, const PostedJob& job, MpiCommunicator& world, Reporter& reporter) {
    if (world.size() < job.ranks) {
        give_up(reporter, Kind::refused,
                fmt::format("{} are needed, but the MPI job has {}.{}", counted(job.ranks, "rank"), world.size(),
                            world.size() > 1 ? "" : " Does the launcher suit this MPI? srun may need --mpi=pmix."));
    }
    std::unique_ptr<MpiCommunicator> members;
    {
        const Reporter::Wait wait(reporter);
        members = world.first_ranks(job.ranks, patient);
    }
    if (!members) return;

    ReportingCommunicator ranks(*members, reporter);
    const std::vector<std::string> hosts = ranks.all_gather(host_name());
    const auto own = hosts.begin() + ranks.rank();
    const RankContext context{
        ranks,
        reporter.progress(),
        [&](std::string_view phase) { reporter.enter_phase(phase); },
        static_cast<int>(std::count(hosts.begin(), own, *own)),
        static_cast<int>(std::ranges::count(hosts, *own)),
        job.timeout,
        [&](training::Communicator& other) { return std::make_unique<ReportingCommunicator>(other, reporter); },
    };
    or_give_up(reporter, [&] { folder.put_result(ranks.rank(), task_named(job.task)(job.request, context)); });
    reporter.stop_pulses();
    reporter.send(Kind::done);
}

/// Empty when there are no more.
std::string next_folder(launch::Pipe* orders) {
    std::string folder;
    while (orders != nullptr && folder.empty() && !orders->has_ended()) {
        orders->read_lines(1h, [&](std::string_view line) {
            if (const auto order = RankMessage::take_from(line)) folder = order->text;
        });
    }
    return folder;
}

}  // namespace

int run_launched_rank(const std::filesystem::path& path) {
    Reporter reporter(announced_rank());
    or_give_up(reporter, [&] {
        const JobFolder folder{path};
        const PostedJob job = read_job(folder, reporter);
        open_job(folder, job, reporter);
        std::optional<MpiCommunicator> world;
        {
            const Reporter::Wait wait(reporter);
            world.emplace(patient);
        }
        reporter.set_rank(world->rank());
        if (world->rank() != announced_rank()) open_job(folder, job, reporter);
        run_job(folder, job, *world, reporter);
    });
    return 0;
}

int run_joined_rank(launch::Pipe* orders) {
    const Reporter between_jobs(announced_rank());
    or_give_up(between_jobs, [&] {
        MpiCommunicator world(patient);
        if ((world.rank() == 0) != (orders != nullptr)) {
            throw Error(ErrorKind::unsupported,
                        "this launcher does not tell the ranks their numbers. Start "
                        "shardwright by itself, and give it the launcher as --launcher.");
        }
        for (JobFolder folder; !(folder.path = world.all_gather(next_folder(orders)).front()).empty();) {
            Reporter reporter(world.rank());
            const PostedJob job = read_job(folder, reporter);
            // The folder goes as soon as one rank reports a failure, so none may report until all have read it.
            std::ignore = world.all_gather("");
            if (world.rank() < job.ranks) open_job(folder, job, reporter);
            run_job(folder, job, world, reporter);
        }
    });
    return 0;
}

}  // namespace shardwright::worker
