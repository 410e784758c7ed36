#pragma once

#include <memory>
#include <span>

#include "app/cli/syntax.h"
#include "core/engine/engine.h"

namespace shardwright::launch {
class JournalWriter;
}

namespace shardwright::cli {

/// The exit statuses, which are those of diff(1).
inline constexpr int exit_fine = 0;
inline constexpr int exit_finding = 1;
inline constexpr int exit_trouble = 2;

/// What every command takes.
struct CommonOptions {
    bool json = false;
    bool quiet = false;
    bool verbose = false;
    EngineOptions engine = {};
    std::string device = "auto";  ///< As it was typed.
    /// Set before a command runs. A command that the window starts as a job tells it what happens.
    launch::JournalWriter* journal = nullptr;
};

class Command {
public:
    virtual ~Command() = default;

    /// Binds the command's arguments to its members.
    virtual void declare(const Syntax& syntax) = 0;
    /// Whether --device is meant for ranks, which may run where this process does not. Its own engine has the CPU then.
    [[nodiscard]] virtual bool leaves_device_to_ranks() const { return false; }
    /// Prints the result and returns the exit status.
    virtual int run(const CommonOptions& common) = 0;
};

struct CommandRow {
    const char* name;
    const char* description;
    std::unique_ptr<Command> (*make)();
};

[[nodiscard]] std::span<const CommandRow> commands();

}  // namespace shardwright::cli
