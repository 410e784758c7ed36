#pragma once

#include "app/cli/command.h"

namespace shardwright::cli {

struct Invocation {
    std::unique_ptr<Command> command;
    CommonOptions common;
};

/// Nothing if the arguments only asked for help or the version, which has then been printed.
[[nodiscard]] std::optional<Invocation> parse_arguments(int argc, const char* const* argv);

}  // namespace shardwright::cli
