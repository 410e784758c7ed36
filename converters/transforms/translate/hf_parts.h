#pragma once

#include "converters/model/hf_weights.h"

namespace shardwright::recipes {

/// For a model that no family describes as a whole, holds the parts that one does against it: the backbone
/// below an unusual head, the language model and the tower of a composite, and what joins those. It `has_its_names` if
/// a language model was found.
[[nodiscard]] WeightReport compare_parts_with_families(const Model& hf);

}  // namespace shardwright::recipes
