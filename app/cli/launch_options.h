#pragma once

#include "app/cli/options.h"
#include "app/operations/ranks/launch_options.h"

namespace shardwright::cli {

/// --launcher, --hostfile and --timeout.
void declare_launch_options(const Options& options, operations::LaunchOptions& launch);

}  // namespace shardwright::cli
