#pragma once

#include <span>
#include <string>

#include "app/operations/adapter_request.h"
#include "converters/lora/merge.h"

namespace shardwright::operations {

/// Opens the adapters and merges them into `base`, lazily.
[[nodiscard]] lora::Merge merge_adapters(Checkpoint base, std::span<const AdapterRequest> adapters,
                                         const lora::MergeOptions& options);

/// " --scale 0.5 --alpha 16", or "" if nothing is said of the adapter. Each option starts with `dashes`.
[[nodiscard]] std::string options_of(const AdapterRequest& adapter, const std::string& dashes = "--");

}  // namespace shardwright::operations
