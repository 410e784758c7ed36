#pragma once

#include <optional>
#include <string>

#include "converters/trainers/folder.h"

/// What a step says of itself apart from its tensors: the base of an adapter, the context and the tokenizer.
namespace shardwright::runs {

struct AdapterRecord {
    /// As it was when the adapter was trained. Empty if none is recorded.
    std::string base;
    /// PEFT records a name on the Hugging Face hub as often as a path, and its trainer loads the base by itself.
    bool is_base_required = true;
};

/// Nothing if `step` is not an adapter.
[[nodiscard]] std::optional<AdapterRecord> adapter_record(const Folder& step);

/// The context/ of `step`, or that folder itself if it has none. Absent for a file.
[[nodiscard]] Folder context_of(const Folder& step);

/// The folder with the tokenizer's files in that context. Absent if there is none.
[[nodiscard]] Folder tokenizer_of(const Folder& step);

}  // namespace shardwright::runs
