#pragma once

#include "app/launch/launch_options.h"
#include "app/launch/process.h"

namespace shardwright::api {

/// The command that starts `ranks` copies of the program whose words are put after it.
[[nodiscard]] Command launcher_command(const LaunchOptions& options, int ranks);

}  // namespace shardwright::api
