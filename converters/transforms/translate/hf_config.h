#pragma once

#include "converters/transforms/translate/model_shape.h"

/// config.json for a model that Megatron or NeMo trained.
namespace shardwright::recipes {

/// Throws if the trainer's settings give the stored numbers another meaning than Hugging Face's names would.
void refuse_other_meanings(const Settings& trainer);

/// Gives `hf`, which has Hugging Face's names, a config.json that says what `trainer` does. Throws if the recipe's
/// family cannot express that, since the export would then load and compute something else.
void derive_config(Checkpoint& hf, const Settings& trainer, const ModelShape& shape, const Recipe& recipe);

/// Notes where a config that was given computes otherwise than the trainer did. That may be meant, as when the context
/// is extended, so it is no error.
void note_disagreements(Checkpoint& hf, const Settings& trainer, const Settings& config);

/// Makes the vocabulary size, the dtype and the tying in the config.json of `hf`, if it has one, those of its tensors.
void reconcile_config(Checkpoint& hf, std::optional<bool> is_tied);

}  // namespace shardwright::recipes
