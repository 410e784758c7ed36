#include "app/launch/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "core/base/text.h"
#include "core/storage/local/posix_file.h"

namespace shardwright::launch {
namespace {

void close_once(int& descriptor) {
    if (descriptor >= 0) close(std::exchange(descriptor, -1));
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
    std::vector<char*> pointers(texts.size() + 1, nullptr);
    for (std::size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].data();
    return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& defaults) {
    std::vector<std::string> variables;
    for (char** variable = environ; *variable != nullptr; ++variable) variables.emplace_back(*variable);
    for (const std::string& variable : defaults) {
        if (std::getenv(variable.substr(0, variable.find('=')).c_str()) == nullptr) variables.push_back(variable);
    }
    return variables;
}

}  // namespace

Pipe::Pipe() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw system_error("create", "a pipe", errno);
    reading_end_ = ends[0];
    writing_end_ = ends[1];
}

Pipe::~Pipe() {
    close_reading_end();
    close_writing_end();
}

void Pipe::close_reading_end() {
    close_once(reading_end_);
}

void Pipe::close_writing_end() {
    close_once(writing_end_);
}

bool Pipe::read_lines(std::chrono::milliseconds patience, const LineListener& on_line) {
    // With a negative descriptor, poll only sleeps.
    pollfd wanted{has_ended_ ? -1 : reading_end_, POLLIN, 0};
    if (poll(&wanted, 1, static_cast<int>(patience.count())) <= 0) return false;
    std::array<char, 65536> bytes;
    const ssize_t count = read(reading_end_, bytes.data(), bytes.size());
    if (count > 0) {
        lines_.add({bytes.data(), static_cast<std::size_t>(count)}, on_line);
    } else if (count == 0 || errno != EINTR) {
        has_ended_ = true;
        lines_.finish(on_line);
    }
    return count > 0;
}

bool write_all(int descriptor, std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t count = write(descriptor, bytes.data(), bytes.size());
        if (count < 0 && errno != EINTR) return false;
        if (count > 0) bytes.remove_prefix(count);
    }
    return true;
}

pid_t spawn(const Command& command) {
    std::vector<std::string> words = command.words;
    std::vector<std::string> variables = environment_with(command.defaults);
    const std::vector<char*> word_pointers = pointers_to(words);
    const std::vector<char*> variable_pointers = pointers_to(variables);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (const auto& [here, there] : command.descriptors) posix_spawn_file_actions_adddup2(&actions, here, there);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    // Whatever this process blocks or ignores, the new one must be able to be ended, and to wait for its children.
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    for (const int number : {SIGTERM, SIGPIPE, SIGCHLD}) sigaddset(&signals, number);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    const int session = command.has_own_session ? POSIX_SPAWN_SETSID : 0;
    posix_spawnattr_setflags(&attributes, static_cast<short>(POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | session));

    pid_t child = 0;
    const int code = posix_spawn(&child, words.front().c_str(), &actions, &attributes, word_pointers.data(),
                                 variable_pointers.data());
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (code != 0) throw system_error("start", words.front(), code);
    return child;
}

int Ending::code() const {
    return is_by_signal() ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

bool Ending::is_by_signal() const {
    return WIFSIGNALED(status);
}

std::string Ending::describe() const {
    if (!is_by_signal()) return fmt::format("exited with status {}", code());
    return fmt::format("was killed by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

std::optional<Ending> ending_of(pid_t child) {
    int status = 0;
    // Under a parent that ignores SIGCHLD, a child vanishes without a status.
    if (waitpid(child, &status, WNOHANG) == 0) return std::nullopt;
    return Ending{status};
}

std::string host_name() {
    std::array<char, 256> name{};
    gethostname(name.data(), name.size() - 1);
    return name.data();
}

std::filesystem::path sibling_program(std::string_view name) {
    std::error_code ignored;
    return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / name;
}

std::optional<int> number_in_environment(std::initializer_list<const char*> names) {
    for (const char* name : names) {
        const char* text = std::getenv(name);
        if (const auto number = parse_integer(text != nullptr ? text : "")) return static_cast<int>(*number);
    }
    return std::nullopt;
}

}  // namespace shardwright::launch
