#pragma once

#include <filesystem>

#include "converters/model/saved_names.h"
#include "converters/transforms/translate/translate.h"

/// The Hugging Face model that a checkpoint was trained from, which `Translation::hf_assets` names.
namespace shardwright::recipes {

/// The note that a model of an unknown family has been compared with its base.
inline constexpr Code held_to_base = "held-to-base";

/// The assets at `path` as side files, and the index of the weights if they lie whole beside a config.json.
[[nodiscard]] Model open_base(const std::filesystem::path& path, std::shared_ptr<const Families> families);

/// A state dict has a tied weight under each of its names. Leaves out the copies that the files of `base` do without,
/// unless the output layer was trained apart: then config.json unties it.
void drop_tied_copies(Model& hf, const Model& base, Lineage& lineage);

/// With `Spelling::kept`, lets the base's config.json follow a new head, and gives a model of a known family the form
/// that the files of `base` have. One of an unknown family is held to the weights of `base`: it stores tied ones once
/// as that does, its config.json follows a vocabulary that has grown since, and what differs is a harm if it is
/// exported.
void hold_to_base(Model& hf, const Model& base, Lineage& lineage, Spelling spelling);

/// Whether `hf` was opened from files that `save_pretrained` may have written, and has the names that they have.
[[nodiscard]] bool is_hf_folder(const Checkpoint& hf);

/// Whether config.json was saved with these very weights, and not given as an asset or kept by a trainer.
[[nodiscard]] bool has_own_config(const Checkpoint& hf);

}  // namespace shardwright::recipes
