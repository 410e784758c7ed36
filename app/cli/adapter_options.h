#pragma once

#include "app/cli/options.h"
#include "converters/api/adapter_request.h"

namespace shardwright::cli {

/// `--adapter` adds to `adapters`, and `--scale` and its kin speak of the latest one, or else of the first. Each
/// option's name starts with `dashes`.
void declare_adapter_options(const Options& options, std::vector<api::AdapterRequest>& adapters,
                             const std::string& dashes = "--");

/// Options that came before any adapter belong to this one.
void add_adapter(std::vector<api::AdapterRequest>& adapters, const std::string& path);

}  // namespace shardwright::cli
