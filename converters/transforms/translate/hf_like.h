#pragma once

#include "converters/transforms/translate/translate.h"

namespace shardwright::recipes {

/// If `run` is a save of the same Hugging Face model under other names, gives the weights of `model` the form that they
/// have there: its prefix and wrappers, transformers' names in memory, stacked experts, and a tied head as a tensor of
/// its own. `lineage` is continued. A model that still has optimizer state among its entries keeps its names, since
/// that refers to them.
void take_names_like(Model& model, const Checkpoint& run, Lineage& lineage);

}  // namespace shardwright::recipes
