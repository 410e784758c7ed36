#pragma once

#include "converters/transforms/translate/model_shape.h"

/// config.json for a model that Megatron or NeMo trained.
namespace shardwright::recipes {

/// Throws if the trainer's settings give the stored numbers another meaning than Hugging Face's names would.
void refuse_other_meanings(const Settings& trainer);

/// Makes the config.json of `hf`, which has Hugging Face's names, say what `trainer` does: it corrects the one that is
/// there, or makes one. What the family cannot express is a harm, since the model would load and compute otherwise.
void carry_settings_to_hf(Checkpoint& hf, const Settings& trainer, const ModelShape& shape, const Recipe& recipe);

/// Makes the vocabulary size, the dtype and the tying in the config.json of `hf`, if it has one, those of its tensors.
void reconcile_config(Checkpoint& hf, std::optional<bool> is_tied);

}  // namespace shardwright::recipes
