#pragma once

#include "converters/model/saved_names.h"
#include "converters/transforms/translate/translate.h"

/// From the names that a Hugging Face model has in a trainer's memory to those that `save_pretrained` writes. Each step
/// notes in `lineage` the tensors that it changes. `base`, if not null, has the assets of the model that `hf` was
/// trained from, and its weights where they are at hand.
namespace shardwright::recipes {

/// The note of what a training loop saved beside the model, such as an average of it. Its entries are those tensors.
inline constexpr Code beside_the_model = "beside-the-model";

/// Whether `tensor` is a weight. A training loop's own numbers, such as the best loss so far, lie outside any module.
[[nodiscard]] bool is_of_a_module(const Tensor& tensor);

/// `name` without the keys of torch.compile, FSDP and activation checkpointing.
[[nodiscard]] std::string without_wrappers(std::string_view name);

/// What the training loop has put before the weights' names, with its last dot and without those keys.
[[nodiscard]] std::string prefix_of_model(const Model& hf, const Checkpoint* base = nullptr);

/// Takes both off the weights' names.
void unwrap(Model& hf, const Checkpoint* base, Lineage& lineage);

/// Undoes what transformers does as it loads: it renames modules, and stacks experts. The family tells how, or else the
/// names of `base` do.
void take_saved_form(Model& hf, const Checkpoint* base, Lineage& lineage, Spelling spelling);

/// Both steps, to the one form that a model has whatever its files were.
[[nodiscard]] Model in_saved_form(Model hf);

/// Leaves out an output layer that is a copy of the embedding, unless it is said to be untied. Returns whether the two
/// are tied, if that can be told. Where they are said to be tied and differ, both stay, with a warning.
std::optional<bool> settle_tying(Model& hf, std::optional<bool> is_said_to_be_tied, Lineage& lineage);

/// The same for what config.json says, which is corrected.
void settle_stated_tying(Model& hf, Lineage& lineage);

/// Makes config.json say that the output layer has weights of its own, and repeats an embedding that an encoder and
/// a decoder then no longer share. Returns whether that changed it.
bool state_untied(Model& hf);

/// The name of the only embedding of tokens, whether `hf` has it or not. "" if it cannot be told.
[[nodiscard]] std::string embedding_name_of(const Model& hf);

}  // namespace shardwright::recipes
