#pragma once

#include "converters/transforms/translate/translate.h"

/// From the names that a Hugging Face model has in a trainer's memory to those that `save_pretrained` writes.
namespace shardwright::recipes {

/// Takes off what wrappers and the training loop put into the weights' names. `base`, if not null, has the assets of
/// the model that `hf` was trained from, and its weights where they are at hand.
void unwrap(Checkpoint& hf, const Checkpoint* base, Lineage& lineage);

/// Undoes what transformers does as it loads the family in config.json: it renames modules, and joins experts.
void take_saved_form(Checkpoint& hf, const Checkpoint* base, Lineage& lineage);

/// Leaves out an output layer that is a copy of the embedding, unless it is said to be untied. Returns whether the two
/// are tied, if that can be told.
std::optional<bool> settle_tying(Checkpoint& hf, std::optional<bool> is_said_to_be_tied, Lineage& lineage);

/// The name of the only embedding of tokens, whether `hf` has it or not. "" if it cannot be told.
[[nodiscard]] std::string embedding_name_of(const Checkpoint& hf);

}  // namespace shardwright::recipes
