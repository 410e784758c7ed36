#pragma once

#include "converters/transforms/lora/merge.h"

/// How the side files of a merged model follow its adapters.
namespace shardwright::lora {

/// The config.json that was saved beside an adapter for `base`. Throws if it cannot be read.
[[nodiscard]] ModelConfig config_of(const Checkpoint& adapter, const Model& base);

/// Gives the result the tokenizer, the processor and the generation config that were saved with the adapters, and its
/// configs their settings and special tokens. Of several tokenizers it takes the largest, since only that knows every
/// token that was trained.
void take_adapters_files(Merge& merge, std::span<const Adapter> adapters);

}  // namespace shardwright::lora
