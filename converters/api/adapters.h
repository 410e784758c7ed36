#pragma once

#include <span>
#include <string>

#include "converters/api/input.h"
#include "converters/transforms/lora/merge.h"

namespace shardwright::api {

/// What the options of the base, and a `dtype` that may be empty, mean for a merge.
[[nodiscard]] lora::MergeOptions merge_options(const InputRequest& base, const std::string& dtype);

/// Opens the adapters and merges them into `base`, lazily.
[[nodiscard]] lora::Merge merge_adapters(Checkpoint base, std::span<const AdapterRequest> adapters,
                                         const lora::MergeOptions& options);

/// " --scale 0.5 --alpha 16", or "" if nothing is said of the adapter. Each option starts with `dashes`.
[[nodiscard]] std::string options_of(const AdapterRequest& adapter, const std::string& dashes = "--");

}  // namespace shardwright::api
