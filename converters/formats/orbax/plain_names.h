#pragma once

#include <set>

#include "core/checkpoint/checkpoint.h"

namespace shardwright::orbax {

/// Makes an Orbax step answer to the `wanted` names of a trainer that knows nothing of Flax or Tunix:
///
/// - An array loses the last key "value" of a Flax variable, unless it is wanted with it.
/// - A step's only, unnamed item stands for "model_params".
/// - The custom metadata, where Tunix's format keeps all plain values, answers without that prefix too.
void use_plain_names(Checkpoint& checkpoint, const std::set<std::string>& wanted);

}  // namespace shardwright::orbax
