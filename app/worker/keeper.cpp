#include "app/worker/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "app/launch/process.h"
#include "core/base/text.h"
#include "core/storage/local/posix_file.h"

namespace shardwright::worker {
namespace {

using namespace std::chrono_literals;
using launch::Ending;

/// For the launcher to end its ranks on other machines, and again for the kernel to end what is killed.
constexpr auto grace = 5s;

volatile std::sig_atomic_t is_told_to_end = 0;

bool is_orphaned(std::chrono::milliseconds patience) {
    pollfd lifeline{STDIN_FILENO, POLLIN, 0};
    return poll(&lifeline, 1, static_cast<int>(patience.count())) > 0;
}

void kill_children() {
    std::error_code error;
    for (std::filesystem::directory_iterator entry("/proc", error), end; entry != end; entry.increment(error)) {
        const auto process = parse_integer(entry->path().filename().string());
        std::string status;
        if (!process || !std::getline(std::ifstream(entry->path() / "stat"), status)) continue;
        // "pid (name) state parent …"
        const auto fields = split(std::string_view(status).substr(status.rfind(')') + 1), ' ');
        if (fields.size() > 2 && parse_integer(fields[2]) == getpid()) kill(static_cast<pid_t>(*process), SIGKILL);
    }
}

/// Calls `hasten` until no child is left, or the grace is over.
void await_children(void (*hasten)()) {
    for (const auto end = std::chrono::steady_clock::now() + grace; std::chrono::steady_clock::now() < end;) {
        const pid_t ended = waitpid(-1, nullptr, WNOHANG);
        if (ended < 0) return;
        if (ended > 0) continue;
        hasten();
        std::this_thread::sleep_for(5ms);
    }
}

}  // namespace

int keep_launcher(const std::vector<std::string>& command, const std::vector<std::filesystem::path>& leftovers) {
    if (getpgrp() != getpid()) throw Error(ErrorKind::usage, "--keep is for shardwright's own use");
    // Whatever loses its parent becomes a child of this process, and so cannot get away.
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    for (const int number : {SIGTERM, SIGINT, SIGHUP}) std::signal(number, [](int) { is_told_to_end = 1; });

    const Descriptor nothing("/dev/null", O_RDONLY);
    const pid_t launcher = launch::spawn({.words = command, .descriptors = {{nothing.get(), STDIN_FILENO}}});
    std::optional<Ending> ending;
    while (!ending && is_told_to_end == 0 && !is_orphaned(10ms)) ending = launch::ending_of(launcher);

    kill(0, SIGTERM);
    await_children([] {});
    await_children(kill_children);
    if (is_orphaned(0ms)) {
        std::error_code ignored;
        for (const std::filesystem::path& folder : leftovers) std::filesystem::remove_all(folder, ignored);
    }
    return ending ? ending->code() : 128 + SIGTERM;
}

}  // namespace shardwright::worker
