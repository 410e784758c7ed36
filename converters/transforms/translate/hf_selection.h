#pragma once

#include "converters/transforms/translate/translate.h"

namespace shardwright::recipes {

/// The note of a config.json that has followed its layers. Its entries are the weights that went with them.
inline constexpr Code layers_dropped = "layers-dropped";
/// The note that the user has changed more in the weights' names than wrappers' keys and layers' numbers.
inline constexpr Code weights_renamed = "weights-renamed";

/// Keeps config.json true after a selection has left out whole layers, or a renaming has given them other numbers: it
/// gets their count, and each layer keeps its own settings. Where a setting cannot follow, that is a harm. `renamed`
/// has the new name of each tensor that is left.
void follow_selection(Model& model, const Lineage& renamed);

/// The number that follows a key such as "layers" in `name`, unless that is in a tower or drafts further tokens.
[[nodiscard]] std::optional<std::int64_t> layer_in(std::string_view name);

/// How many layers the language model has by its settings. 0 if they do not tell.
[[nodiscard]] std::int64_t layer_count_of(const Model& model);

}  // namespace shardwright::recipes
