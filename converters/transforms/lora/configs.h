#pragma once

#include "converters/transforms/lora/merge.h"

/// How the side files of a merged model follow its adapters.
namespace shardwright::lora {

/// Gives the result the tokenizer, the processor and the generation config that were saved with the adapters, and its
/// configs their settings and special tokens. Of several tokenizers it takes the largest, since only that knows every
/// token that was trained.
void take_adapters_files(Merge& merge, std::span<const Adapter> adapters);

/// Whether transformers gives this tensor a row for each label.
[[nodiscard]] bool is_label_head(std::string_view name);

/// Makes config.json describe `count` labels, by the names that an adapter's own config.json has for them, if any.
/// False if there is no config.json that counts labels as transformers does.
bool set_labels(Checkpoint& model, std::int64_t count, std::span<const Adapter> adapters);

/// If the adapters were trained as a classifier on a language model, makes `base` that classifier: it gets their head
/// in place of its own, and the config for it.
void fit_new_head(Checkpoint& base, std::span<const Adapter> adapters);

}  // namespace shardwright::lora
