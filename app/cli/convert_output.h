#pragma once

#include "app/cli/command.h"
#include "converters/api/convert.h"

namespace shardwright::cli {

/// What happened, then on standard error what was lost, and then the particulars. `lists_weights` adds a row for each
/// merged weight.
void print_report(const api::ConvertReport& report, const CommonOptions& common, bool lists_weights);

}  // namespace shardwright::cli
