#pragma once

#include "app/cli/command.h"
#include "app/operations/convert.h"
#include "core/base/json.h"

namespace shardwright::cli {

/// What the commands that write a checkpoint share.

/// `--to`, `--layout`, `--force` and the rest.
void declare_output_options(const Options& options, operations::ConvertRequest& request);

[[nodiscard]] Json json_of(const operations::ConvertReport& report);

/// The summary or the plan on stdout, unless that is to be JSON, and what was left out, notes and warnings on stderr.
void print_report(const operations::ConvertReport& report, const CommonOptions& common);

}  // namespace shardwright::cli
