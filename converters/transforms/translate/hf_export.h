#pragma once

#include "converters/model/hf_weights.h"
#include "converters/model/model.h"

namespace shardwright::recipes {

/// Makes the target `hf` of a model's weights under Hugging Face's names: config.json is true of them, and the
/// tokenizer lies beside it. Whatever transformers would make up, pass over or fail on is a harm.
void export_to_hf(Model& model);

/// Throws if a JSON file of the tokenizer, the processor or generation is empty or breaks off.
void require_whole_assets(const Checkpoint& checkpoint);

/// Makes a note of a harm that is one only where a whole model is wanted. `export_to_hf` makes it a harm again.
[[nodiscard]] Diagnostic if_exported(Diagnostic harmful);

/// One for each kind among `faults`. `label` names what calls for other weights.
[[nodiscard]] Diagnostics harms_of(std::span<const WeightFault> faults, const std::string& label);

}  // namespace shardwright::recipes
