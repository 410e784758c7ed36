#pragma once

#include "converters/model/model.h"
#include "converters/transforms/translate/matching.h"

namespace shardwright::recipes {

/// The recipe for a model that has, or is to get, the names of `naming`. `side` says which it has now. It is that of
/// the model's family, since other families have Llama's names too. Only if nothing tells the family do the names.
[[nodiscard]] Recipe detect_recipe(const Model& model, const std::string& naming, Side side);

}  // namespace shardwright::recipes
