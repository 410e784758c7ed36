#pragma once

#include "app/launch/process.h"
#include "converters/api/launch_options.h"

namespace shardwright::launch {

/// The command that starts `ranks` copies of the program whose words are put after it.
[[nodiscard]] Command launcher_command(const api::LaunchOptions& options, int ranks);

}  // namespace shardwright::launch
