#pragma once

#include "converters/model/model.h"

/// The parts of a published model that a trainer may never have had: its towers, and the layers for multi-token
/// prediction. Both models have the names of `save_pretrained`.
namespace shardwright::recipes {

/// Adds each such part of `base` that `hf` has nothing of. What else it lacks stays missing. Throws if `base` is of
/// another size.
void fill_from(Model& hf, const Model& base);

/// Warns if only `base` has layers that transformers never loads, since nothing else would tell that they are gone.
void report_unfilled_layers(Model& hf, const Model& base);

}  // namespace shardwright::recipes
