#include "app/launch/rank_group.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <thread>

#include "app/launch/launcher_command.h"
#include "app/launch/process.h"
#include "core/storage/local/posix_file.h"

namespace shardwright::launch {
namespace {

using namespace std::chrono_literals;

constexpr auto moment = 20ms;

/// Stays set if a job of theirs does not come to its end.
bool are_joined_ranks_busy = false;

/// Ranks under a launcher. That runs under the worker's keeper, which ends them all if this process cannot.
class LaunchedRanks final : public RankGroup {
public:
    LaunchedRanks(const WorkerJob& job, const JobFolder& folder, const api::LaunchOptions& options) {
        const std::string worker = sibling_program("shardwright-worker").string();
        if (access(worker.c_str(), X_OK) != 0) {
            throw Error(ErrorKind::unsupported,
                        "ranks cannot be started, since there is no {}. It is built only where MPI is found: install "
                        "Open MPI with its headers, and build again.",
                        worker);
        }
        Command command = launcher_command(options, job.ranks);
        command.words.insert(command.words.begin(), {worker, "--keep", folder.path.string(), job.leftovers.string()});
        command.words.insert(command.words.end(), {worker, "--job", folder.path.string()});
        command.descriptors = {{lifeline_.reading_end(), STDIN_FILENO},
                               {output_.writing_end(), STDOUT_FILENO},
                               {output_.writing_end(), STDERR_FILENO}};
        command.has_own_session = true;
        keeper_ = spawn(command);
        output_.close_writing_end();
    }

    ~LaunchedRanks() override {
        if (!ending_) kill(keeper_, SIGTERM);
        // A launcher whose output is not read could not end.
        while (!ending_) std::ignore = listen([](std::string_view) {});
        if (ending_->is_by_signal()) kill(-keeper_, SIGTERM);
    }

    std::optional<int> listen(const LineListener& on_line) override {
        output_.read_lines(output_.has_ended() ? 1ms : moment, on_line);
        ending_ = ending_of(keeper_);
        if (!ending_) return std::nullopt;
        const int code = ending_->code();
        while (output_.read_lines(0ms, on_line)) continue;
        return code;
    }

    [[nodiscard]] bool outlives_jobs() const override { return false; }

private:
    Pipe lifeline_;  ///< Closes when this process dies.
    Pipe output_;
    pid_t keeper_ = 0;
    std::optional<Ending> ending_;
};

/// The ranks of an MPI job that someone else started. Their output is not ours, so their messages come in files. When
/// those are removed, a rank that is still at work is ended.
class JoinedRanks final : public RankGroup {
public:
    JoinedRanks(int channel, const WorkerJob& job, JobFolder folder) : folder_(std::move(folder)), tails_(job.ranks) {
        if (are_joined_ranks_busy) throw Error(ErrorKind::io, "the MPI job has lost a rank, and can run nothing more");
        for (int rank = 0; rank < job.ranks; ++rank) {
            const Descriptor created(folder_.messages_of(rank), O_WRONLY | O_CREAT);
        }
        are_joined_ranks_busy = true;
        if (!write_all(channel, RankMessage{RankMessage::Kind::opened, 0, folder_.path.string()}.line())) {
            throw system_error("reach", "rank 0 of the MPI job", errno);
        }
    }

    std::optional<int> listen(const LineListener& on_line) override {
        std::this_thread::sleep_for(moment);
        std::array<char, 65536> bytes;
        for (int rank = 0; rank < std::ssize(tails_); ++rank) {
            // A network file system shows what others wrote only to those who open the file anew.
            const Descriptor file(folder_.messages_of(rank), O_RDONLY);
            const ssize_t count =
                std::max<ssize_t>(0, pread(file.get(), bytes.data(), bytes.size(), tails_[rank].read));
            tails_[rank].read += count;
            tails_[rank].lines.add({bytes.data(), static_cast<std::size_t>(count)}, on_line);
        }
        return std::nullopt;
    }

    [[nodiscard]] bool outlives_jobs() const override { return true; }
    void release() override { are_joined_ranks_busy = false; }

private:
    struct Tail {
        off_t read = 0;
        LineSplitter lines;
    };

    JobFolder folder_;
    std::vector<Tail> tails_;
};

}  // namespace

bool can_launch() {
    return !are_joined_ranks_busy;
}

std::unique_ptr<RankGroup> start_ranks(const WorkerJob& job, const JobFolder& folder,
                                       const api::LaunchOptions& options) {
    if (const auto channel = number_in_environment({joined_job_variable})) {
        if (!options.launcher.empty() || !options.host_file.empty()) {
            throw Error(ErrorKind::usage, "the worker has joined an MPI job, so it takes no --launcher or --hostfile");
        }
        return std::make_unique<JoinedRanks>(*channel, job, folder);
    }
    if (number_in_environment({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}).value_or(1) > 1) {
        throw Error(ErrorKind::usage,
                    "this program runs as one of several ranks, and each would start ranks of its own. To use the "
                    "job's ranks, start shardwright-worker in its place, with the same arguments.");
    }
    return std::make_unique<LaunchedRanks>(job, folder, options);
}

}  // namespace shardwright::launch
