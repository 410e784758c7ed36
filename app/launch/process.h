#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "app/launch/rank_message.h"

namespace shardwright::launch {

/// Both ends are closed in programs that this one starts, unless they are handed on.
class Pipe {
public:
    Pipe();
    Pipe(const Pipe&) = delete;
    Pipe& operator=(const Pipe&) = delete;
    ~Pipe();

    [[nodiscard]] int reading_end() const { return reading_end_; }
    [[nodiscard]] int writing_end() const { return writing_end_; }
    void close_reading_end();
    void close_writing_end();

    /// Passes on some of the lines that have arrived, after waiting up to `patience` for any. False if nothing had.
    bool read_lines(std::chrono::milliseconds patience, const LineListener& on_line);
    /// Whether all was read and nothing more can come.
    [[nodiscard]] bool has_ended() const { return has_ended_; }

private:
    int reading_end_;
    int writing_end_;
    LineSplitter lines_;
    bool has_ended_ = false;
};

/// False if not all could be written.
bool write_all(int descriptor, std::string_view bytes);

struct Command {
    std::vector<std::string> words;  ///< The first is the program's path.
    /// "NAME=value", for the variables that are not set already.
    std::vector<std::string> defaults = {};
    /// Descriptors of this process, and the numbers that they have in the new one.
    std::vector<std::pair<int, int>> descriptors = {};
    /// In a session of its own, it does not get the terminal's signals.
    bool has_own_session = false;
};

[[nodiscard]] pid_t spawn(const Command& command);

/// How a process ended, from `waitpid`.
struct Ending {
    int status;

    /// As a shell has it: 128 more than the signal, if one ended it.
    [[nodiscard]] int code() const;
    [[nodiscard]] bool is_by_signal() const;
    /// "was killed by SIGKILL", "exited with status 3".
    [[nodiscard]] std::string describe() const;
};

/// Nothing while the child runs. It can be asked only until it answers.
[[nodiscard]] std::optional<Ending> ending_of(pid_t child);

[[nodiscard]] std::string host_name();

/// The program `name` in the folder of the one that is running.
[[nodiscard]] std::filesystem::path sibling_program(std::string_view name);

/// The number that the first of these environment variables holds.
[[nodiscard]] std::optional<int> number_in_environment(std::initializer_list<const char*> names);

}  // namespace shardwright::launch
