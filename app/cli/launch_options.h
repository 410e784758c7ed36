#pragma once

#include "app/cli/options.h"
#include "app/launch/launch_options.h"

namespace shardwright::cli {

/// --launcher, --hostfile and --timeout.
void declare_launch_options(const Options& options, api::LaunchOptions& launch);

}  // namespace shardwright::cli
