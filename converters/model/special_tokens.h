#pragma once

#include "converters/model/model.h"

/// The ids of a tokenizer's special tokens in config.json and generation_config.json. As with transformers' Trainer,
/// generation goes on stopping at the end tokens that it stopped at before. Each function returns its notices.
namespace shardwright::recipes {

/// For a model whose tokenizer has replaced that of `former`. What that and the configs already disagreed on stays as
/// it was. A new token whose id cannot be told is a harm, and so is one from `rows` on.
[[nodiscard]] Diagnostics follow_special_tokens(Model& model, const Checkpoint& former,
                                                std::optional<std::int64_t> rows = std::nullopt);

/// For a model that had no tokenizer to tell by what is new: if it generates, it must stop at the end token.
[[nodiscard]] Diagnostics follow_end_token(Model& model);

}  // namespace shardwright::recipes
