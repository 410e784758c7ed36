#pragma once

#include <filesystem>
#include <optional>

#include "core/checkpoint/checkpoint.h"

/// The files that Hugging Face keeps beside a model's weights.
namespace shardwright::recipes {

/// Takes the config.json at `path`, or the config and tokenizer in the folder at `path`, in place of the checkpoint's.
void add_hf_assets(Checkpoint& checkpoint, const std::filesystem::path& path);

/// Moves a tokenizer from where NeMo keeps it to where transformers looks, and leaves out the trainer's own files.
void keep_hf_assets(Checkpoint& checkpoint);

[[nodiscard]] bool has_tokenizer(const Checkpoint& checkpoint);

/// The id of the tokenizer's "bos_token" or "eos_token", if its files tell it.
[[nodiscard]] std::optional<std::int64_t> special_token_id(const Checkpoint& checkpoint, std::string_view role);

struct TokenCount {
    std::int64_t size;
    std::string label;  ///< Who says so.
};

/// One more than the highest id that the tokenizer among the side files can give.
[[nodiscard]] std::optional<TokenCount> count_tokens(const Checkpoint& checkpoint);

}  // namespace shardwright::recipes
