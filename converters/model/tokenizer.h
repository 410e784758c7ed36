#pragma once

#include <filesystem>
#include <optional>
#include <span>

#include "converters/model/model.h"

/// The files that Hugging Face keeps beside a model's weights.
namespace shardwright::recipes {

/// Takes the config.json at `path`, or the model's side files in the folder at `path`, in place of the checkpoint's.
/// The configs follow the special tokens of a new tokenizer.
void add_hf_assets(Model& model, const std::filesystem::path& path);

/// Those files as they are, as a model without tensors.
[[nodiscard]] Model hf_assets_at(const std::filesystem::path& path, std::shared_ptr<const Families> families);

/// Moves a tokenizer from where NeMo keeps it to where transformers looks, and leaves out the trainer's own files.
void keep_hf_assets(Checkpoint& checkpoint);

/// Adds `files` in place of those of their names. What else the checkpoint has of a tokenizer or a chat template that
/// they replace is left out, so that two never mix.
void take_side_files(Checkpoint& checkpoint, std::span<const SharedSource> files);

[[nodiscard]] bool has_tokenizer(const Checkpoint& checkpoint);

/// The file `name` of the checkpoint's tokenizer, which may lie among the trainer's own files. Null if there is none.
[[nodiscard]] SharedSource tokenizer_file(const Checkpoint& checkpoint, std::string_view name);

/// The text of the tokenizer's "bos_token", "eos_token" or "pad_token". Empty if it has none.
[[nodiscard]] std::string special_token(const Checkpoint& checkpoint, std::string_view role);

/// The id of that token, if the tokenizer's files tell it.
[[nodiscard]] std::optional<std::int64_t> special_token_id(const Checkpoint& checkpoint, std::string_view role);

struct TokenCount {
    std::int64_t size;
    std::string label;  ///< Who says so.
};

/// One more than the highest id that the tokenizer among the side files can give.
[[nodiscard]] std::optional<TokenCount> count_tokens(const Checkpoint& checkpoint);

}  // namespace shardwright::recipes
