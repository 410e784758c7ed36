#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "tests/support/files.h"

namespace shardwright::test {

/// As shim.cpp reads it.
struct Fault {
    /// write, fsync, rename, create, mkdir, resize, reserve, close, remove, open, read, stat, or any.
    std::string call = "none";
    /// From 1.
    std::int64_t number = 0;
    /// fail, fail-from (this call and all later ones of its kind), short, kill, pause.
    std::string effect = "none";
    /// The errno, or the microseconds until the kill.
    std::int64_t value = 0;

    [[nodiscard]] std::string text() const;
};

struct Call {
    std::string name;
    std::string path;
    std::string second_path;
    bool is_struck;
};

struct Ending {
    int status = -1;  ///< -1 if a signal ended it.
    int signal = 0;
    std::string out;
    std::string err;
    std::vector<Call> calls;

    [[nodiscard]] std::int64_t count(const std::string& call) const;
    /// Null if the fault's turn never came.
    [[nodiscard]] const Call* struck() const;
};

struct Launch {
    /// The first is the name of a built program.
    std::vector<std::string> words;
    std::string quirks = {};
    /// The program that meets the fault, if it is one that the first starts.
    std::string victim = {};
};

/// A program under shim.cpp, which touches only calls on files below `root`.
class FaultyRun {
public:
    FaultyRun(const fs::path& root, const Launch& launch, const Fault& fault = {});
    FaultyRun(const FaultyRun&) = delete;
    FaultyRun& operator=(const FaultyRun&) = delete;
    ~FaultyRun();

    /// Returns when the fault has paused it. False if it has ended instead.
    bool await_pause();
    /// Lets it go on from a pause, and waits for its end.
    Ending finish();

private:
    TemporaryFolder notes_;
    pid_t process_ = 0;
    std::optional<int> wait_status_;
};

}  // namespace shardwright::test
