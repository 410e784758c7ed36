#pragma once

#include "app/operations/ranks/launch_options.h"
#include "app/operations/ranks/process.h"

namespace shardwright::operations {

/// The command that starts `ranks` copies of the program whose words are put after it.
[[nodiscard]] Command launcher_command(const LaunchOptions& options, int ranks);

}  // namespace shardwright::operations
