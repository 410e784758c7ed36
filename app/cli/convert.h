#pragma once

#include "app/cli/command.h"
#include "converters/api/convert.h"
#include "core/base/json.h"

namespace shardwright::cli {

/// What the commands that write a checkpoint share.

/// `--to`, `--layout`, `--force` and the rest.
void declare_output_options(const Options& options, api::ConvertRequest& request);

[[nodiscard]] Json json_of(const api::ConvertReport& report);

/// The summary or the plan on stdout, unless that is to be JSON, and what was left out, notes and warnings on stderr.
void print_report(const api::ConvertReport& report, const CommonOptions& common);

}  // namespace shardwright::cli
