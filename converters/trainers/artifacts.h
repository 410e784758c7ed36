#pragma once

#include <filesystem>
#include <optional>
#include <string>

/// What a step says of itself apart from its tensors: the base of an adapter, the context and the tokenizer.
namespace shardwright::runs {

struct AdapterRecord {
    /// As it was when the adapter was trained. Empty if none is recorded.
    std::string base;
    /// PEFT records a name on the Hugging Face hub as often as a path, and its trainer loads the base by itself.
    bool is_base_required = true;
};

/// Nothing if `step` is not an adapter.
[[nodiscard]] std::optional<AdapterRecord> adapter_record(const std::filesystem::path& step);

/// The context/ of `step`, or that folder itself if it has none. Empty for a file.
[[nodiscard]] std::filesystem::path context_of(const std::filesystem::path& step);

/// The folder with the tokenizer's files in that context. Empty if there is none.
[[nodiscard]] std::filesystem::path tokenizer_of(const std::filesystem::path& step);

}  // namespace shardwright::runs
