#include "app/worker/watcher.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "app/launch/job_folder.h"
#include "app/launch/rank_group.h"
#include "app/worker/rank.h"
#include "app/worker/reporter.h"
#include "core/base/text.h"
#include "core/storage/local/posix_file.h"

namespace shardwright::worker {
namespace {

using namespace std::chrono_literals;
using namespace launch;
using Kind = RankMessage::Kind;

/// The rank's process, which dies with this one.
class WatchedRank {
public:
    /// Returns false for a message that nobody is left to hear, which ends the rank.
    using Delivery = std::function<bool(const RankMessage&)>;

    WatchedRank(const std::function<int()>& run, Delivery deliver) : deliver_(std::move(deliver)) {
        const pid_t watcher = getpid();
        child_ = fork();
        if (child_ < 0) throw system_error("start", "a rank", errno);
        if (child_ == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            if (getppid() != watcher) _exit(exit_trouble);
            dup2(output_.writing_end(), STDOUT_FILENO);
            dup2(output_.writing_end(), STDERR_FILENO);
            std::setvbuf(stdout, nullptr, _IOLBF, 0);
            std::exit(run());
        }
        output_.close_writing_end();
    }

    /// Passes on its messages for a moment. Returns its exit status once it has ended.
    std::optional<int> follow() {
        const LineListener on_line = [this](std::string_view line) { hear(line); };
        output_.read_lines(output_.has_ended() ? 1ms : 50ms, on_line);
        const std::optional<Ending> ending = ending_of(child_);
        if (!ending) return std::nullopt;
        child_ = 0;
        while (output_.read_lines(0ms, on_line)) continue;
        if (ending->code() != 0 && !has_explained_) pass_on({Kind::died, rank_, ending->describe()});
        return ending->code();
    }

private:
    void hear(std::string_view line) {
        const std::optional<RankMessage> message = RankMessage::take_from(line);
        if (!line.empty()) pass_on({Kind::output, rank_, std::string(line)});
        if (!message) return;
        rank_ = message->rank;
        has_explained_ = has_explained_ || message->kind == Kind::failed || message->kind == Kind::refused;
        pass_on(*message);
    }

    void pass_on(const RankMessage& message) {
        if (deliver_(message) || child_ == 0) return;
        has_explained_ = true;
        kill(child_, SIGKILL);
    }

    Delivery deliver_;
    Pipe output_;
    pid_t child_;
    int rank_ = announced_rank();
    bool has_explained_ = false;
};

/// Brings a joined rank's messages to the job's folder, and between jobs to the user.
class MessageRelay {
public:
    [[nodiscard]] bool is_in_job() const { return !file_.empty(); }

    bool deliver(const RankMessage& message) {
        if (message.kind == Kind::opened) file_ = JobFolder{message.text}.messages_of(message.rank);
        if (!is_in_job()) {
            const std::string text = message.kind == Kind::failed ? error_from(message.text).what() : message.text;
            fmt::print(stderr, "shardwright-worker: rank {}: {}\n", message.rank, printable(text));
            return true;
        }
        const int file = open(file_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
        if (message.kind == Kind::done) file_.clear();
        if (file < 0) return false;
        const bool is_written = write_all(file, message.line());
        return close(file) == 0 && is_written;
    }

private:
    std::filesystem::path file_;
};

int watch_other_joined_rank() {
    MessageRelay relay;
    WatchedRank rank([] { return run_joined_rank(nullptr); },
                     [&](const RankMessage& message) { return relay.deliver(message); });
    std::optional<int> status;
    while (!(status = rank.follow())) continue;
    // An exit makes the launcher end the whole job. First rank 0 should write its report, and exit with its status.
    if (*status != 0) std::this_thread::sleep_for(relay.is_in_job() ? 60s : 2s);
    return *status;
}

}  // namespace

int watch_launched_rank(const std::filesystem::path& folder) {
    WatchedRank rank([&] { return run_launched_rank(folder); },
                     [](const RankMessage& message) { return write_all(STDOUT_FILENO, message.line()); });
    for (;;) {
        if (const std::optional<int> status = rank.follow()) return *status;
    }
}

int watch_joined_rank(const std::vector<std::string>& arguments) {
    if (announced_rank() > 0) return watch_other_joined_rank();

    Pipe orders;
    Command command{{sibling_program("shardwright").string()},
                    {fmt::format("{}={}", joined_job_variable, orders.writing_end())},
                    {{orders.writing_end(), orders.writing_end()}}};
    command.words.insert(command.words.end(), arguments.begin(), arguments.end());
    const pid_t program = spawn(command);
    orders.close_writing_end();

    MessageRelay relay;
    WatchedRank rank([&] { return run_joined_rank(&orders); },
                     [&](const RankMessage& message) { return relay.deliver(message); });
    std::optional<int> rank_status;
    std::optional<Ending> ending;
    while (!(ending = ending_of(program))) {
        if (rank_status) {
            std::this_thread::sleep_for(20ms);
            continue;
        }
        rank_status = rank.follow();
        if (rank_status.value_or(0) != 0 && !relay.is_in_job()) kill(program, SIGTERM);
    }
    // After a success the ranks finalise MPI. After a failure some may be stuck, and the launcher ends them.
    if (ending->code() != 0) return ending->code();
    while (!rank_status) rank_status = rank.follow();
    return *rank_status;
}

}  // namespace shardwright::worker
