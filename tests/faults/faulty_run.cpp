#include "tests/faults/faulty_run.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <sstream>

#include "tests/support/places.h"

namespace shardwright::test {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
    std::vector<char*> pointers(texts.size() + 1);
    std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
    return pointers;
}

std::vector<Call> calls_in(const std::string& log) {
    std::vector<Call> calls;
    std::istringstream lines(log);
    Call call{};
    for (std::string mark; std::getline(lines, call.name, '\t') && std::getline(lines, call.path, '\t') &&
                           std::getline(lines, call.second_path, '\t') && std::getline(lines, mark);) {
        call.is_struck = !mark.empty();
        calls.push_back(call);
    }
    return calls;
}

}  // namespace

std::string Fault::text() const {
    return call + " " + std::to_string(number) + " " + effect + " " + std::to_string(value);
}

std::int64_t Ending::count(const std::string& call) const {
    return call == "any" ? std::ssize(calls) : std::ranges::count(calls, call, &Call::name);
}

const Call* Ending::struck() const {
    const auto found = std::ranges::find_if(calls, &Call::is_struck);
    return found != calls.end() ? &*found : nullptr;
}

FaultyRun::FaultyRun(const fs::path& root, const Launch& launch, const Fault& fault) {
    std::vector<std::string> words = launch.words;
    std::vector<std::string> variables{"LD_PRELOAD=" + built_program("libfault-shim.so").string(),
                                       "FAULT_PROGRAM=" + (launch.victim.empty() ? words.front() : launch.victim),
                                       "FAULT_ROOT=" + root.string(),
                                       "FAULT_LOG=" + (notes_ / "log").string(),
                                       "FAULT_PLAN=" + fault.text(),
                                       "FAULT_QUIRKS=" + launch.quirks};
    for (char** variable = environ; *variable != nullptr; ++variable) {
        if (!std::string_view(*variable).starts_with("LD_PRELOAD=")) variables.emplace_back(*variable);
    }
    words.front() = built_program(words.front());

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, (notes_ / "out").c_str(), O_WRONLY | O_CREAT, 0666);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, (notes_ / "err").c_str(), O_WRONLY | O_CREAT, 0666);
    const int failure = posix_spawn(&process_, words.front().c_str(), &actions, nullptr, pointers_to(words).data(),
                                    pointers_to(variables).data());
    posix_spawn_file_actions_destroy(&actions);
    if (failure != 0) throw std::system_error(failure, std::generic_category(), words.front());
}

FaultyRun::~FaultyRun() {
    if (wait_status_) return;
    ::kill(process_, SIGKILL);
    ::waitpid(process_, nullptr, 0);
}

bool FaultyRun::await_pause() {
    int status = 0;
    while (::waitpid(process_, &status, WUNTRACED) < 0) {
        if (errno != EINTR) throw std::system_error(errno, std::generic_category(), "waitpid");
    }
    if (!WIFSTOPPED(status)) wait_status_ = status;
    return !wait_status_;
}

Ending FaultyRun::finish() {
    while (!wait_status_) {
        ::kill(process_, SIGCONT);
        await_pause();
    }
    const int status = *wait_status_;
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, WIFSIGNALED(status) ? WTERMSIG(status) : 0,
            read_file(notes_ / "out"), read_file(notes_ / "err"),
            calls_in(fs::exists(notes_ / "log") ? read_file(notes_ / "log") : "")};
}

}  // namespace shardwright::test
