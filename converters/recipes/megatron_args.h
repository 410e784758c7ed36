#pragma once

#include "converters/recipes/model_shape.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::recipes {

/// Gives a model that came from Hugging Face the `args` that describe it to Megatron, unless it has some.
void derive_args(Checkpoint& megatron, const Settings& config, const ModelShape& shape);

/// Changes the `args` of `checkpoint`, both its settings and its item, if it has any.
void edit_args(Checkpoint& checkpoint, const std::function<std::vector<ValueBuilder::Member>(ValueBuilder&)>& changes);

}  // namespace shardwright::recipes
