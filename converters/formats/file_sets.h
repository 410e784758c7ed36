#pragma once

#include <string>
#include <vector>

#include "core/checkpoint/format.h"

/// Reading folders as Hugging Face lays them out: whole tensors in one file, or in a set of files with an index,
/// beside a config and a tokenizer. safetensors, torch.save and Flax files share these conventions.
namespace shardwright {

struct FileFamily {
    std::vector<std::string_view> suffixes;
    /// What the file is called when there is only one, in order of preference.
    std::vector<std::string> usual_names;
    bool (*has_content)(const ByteSource& file);
    /// Opens one file as a checkpoint of its own.
    Checkpoint (*open_file)(const SharedSource& file);
};

/// Whether `location` is a file of the family, an index of such files, or a folder with either.
[[nodiscard]] bool detect_model_files(const Location& location, const FileFamily& family);

/// The harm of a folder that holds the save `read` and also `other`, either of which may be the one that is meant.
[[nodiscard]] Diagnostic two_saves(const Store& folder, std::string_view read, std::string_view other);

/// Opens the whole set that `location` is, or is a part of. Throws if a folder holds several and none stands out.
[[nodiscard]] Checkpoint open_model_files(const Location& location, const FileFamily& family);

}  // namespace shardwright
