#pragma once

#include "core/checkpoint/format.h"

namespace shardwright::recipes {

/// The `adapt` of the target `hf`: the weights alone, under Hugging Face's names, with config.json and the tokenizer.
/// Throws if transformers could not load the result.
[[nodiscard]] Checkpoint adapt_to_hf(Checkpoint checkpoint, ConversionOptions& options);

}  // namespace shardwright::recipes
