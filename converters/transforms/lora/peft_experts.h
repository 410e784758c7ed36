#pragma once

#include "converters/transforms/lora/peft_config.h"

namespace shardwright::lora {

/// Adds the updates of one of PEFT's `target_parameters` on `module`, which holds experts as three-dimensional
/// parameters. The keys do not name the parameter: `depth` counts the `base_layer`s in them. The base may have the
/// parameter whole, or a tensor for each expert. Returns false if it has neither.
[[nodiscard]] bool add_expert_updates(const std::string& module, std::size_t depth, const Factors& factors,
                                      const PeftConfig& config, BaseWeights& base, Edits& edits);

}  // namespace shardwright::lora
