#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "core/checkpoint/checkpoint.h"

/// Writing folders as Hugging Face lays them out.
namespace shardwright {

/// One weights file of a model folder.
struct ModelPart {
    std::string name;
    std::vector<std::size_t> tensors;  ///< Positions in the checkpoint's list.
};

struct ModelParts {
    std::vector<ModelPart> parts;
    /// Empty if there is only one part, which needs no index.
    std::string index_name;
    std::string index;
};

/// Deals the tensors, in order, into files of at most `max_file_size` bytes of data. A larger tensor gets a file of
/// its own. The files are called after `stem` and `suffix`, unless the checkpoint is an adapter or a diffusers model,
/// whose loaders want other names. `extra_names` are listed in the index as being in the first file.
[[nodiscard]] ModelParts split_model(const Checkpoint& checkpoint, std::int64_t max_file_size, std::string_view stem,
                                     std::string_view suffix, const std::vector<std::string>& extra_names = {});

/// Throws if `model` needs several files, for a `target` that names one.
void require_one_part(const ModelParts& model, const std::filesystem::path& target);

/// Whether any tensor has more than one key, so that flat names would lose something.
[[nodiscard]] bool is_nested(const Checkpoint& checkpoint);

/// Records as omitted the checkpoint's free-text metadata, for a format that has no place for it.
void omit_metadata(const Checkpoint& checkpoint, std::vector<Omission>& omissions);

}  // namespace shardwright
