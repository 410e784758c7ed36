#pragma once

#include "converters/transforms/lora/merge.h"

namespace shardwright::lora {

/// The tensors and config.json of a merge, for a base that has the adapters' names but for wrappers. `is_whole_model`
/// is that of BaseWeights.
[[nodiscard]] Merge merge_by_name(Checkpoint base, std::span<const Adapter> adapters, const MergeOptions& options,
                                  bool is_whole_model = false);

}  // namespace shardwright::lora
