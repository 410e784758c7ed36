#pragma once

#include <optional>
#include <variant>

#include "app/cli/commands.h"

namespace shardwright::cli {

struct Arguments {
    std::variant<LsCommand, ShowCommand, ConvertCommand, StepsCommand, ResumeCommand> command;
    OutputOptions output;
};

/// Nothing if the arguments only asked for help or the version, which has then been printed.
[[nodiscard]] std::optional<Arguments> parse_arguments(int argc, const char* const* argv);

}  // namespace shardwright::cli
