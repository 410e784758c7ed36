#pragma once

#include "converters/model/saved_names.h"
#include "converters/transforms/lora/merge.h"

namespace shardwright::lora {

/// The tensors and config.json of a merge, for a base that has the adapters' names but for wrappers and `names`.
/// `is_whole_model` is that of BaseWeights.
[[nodiscard]] Merge merge_by_name(Model base, SavedNames names, std::span<const Adapter> adapters,
                                  const MergeOptions& options, bool is_whole_model = false);

}  // namespace shardwright::lora
