#pragma once

#include "converters/model/model.h"

/// config.json for a model that Megatron or NeMo trained.
namespace shardwright::recipes {

/// Throws if the settings cannot be read, if a config.json and the trainer's settings describe different models, or if
/// those give the stored numbers another meaning than they have in the model's family.
void require_same_model(const Model& model);

/// Makes the config.json of `hf`, which now has Hugging Face's names, say what the trainer's settings do, and drops
/// those. It corrects the file that is there, or makes one, unless `makes_config` is false. What the family cannot
/// express is a harm, since the model would load and compute otherwise. `family` is that of the rules, or null for the
/// model's.
void carry_settings_to_hf(Model& hf, const Family* family, std::optional<bool> is_tied, bool reorders_rotary_rows,
                          bool makes_config = true);

/// Makes the vocabulary size, the dtype and the tying in the config.json of `hf`, if it has one, those of its tensors.
void reconcile_config(Model& hf, std::optional<bool> is_tied);

}  // namespace shardwright::recipes
