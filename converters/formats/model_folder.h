#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/checkpoint/format.h"

/// Reading folders as Hugging Face lays them out: whole tensors in one file, or in a set of files with an index,
/// beside a config and a tokenizer. safetensors and torch.save files share these conventions.
namespace shardwright {

struct FileFamily {
    std::vector<std::string_view> suffixes;
    /// What the file is called when there is only one, in order of preference.
    std::vector<std::string> usual_names;
    bool (*has_content)(const ByteSource& file);
    /// Opens one file as a checkpoint of its own.
    Checkpoint (*open_file)(const SharedSource& file);
};

/// The files at the top of `folder` whose names pass `test`, without hidden ones.
[[nodiscard]] std::vector<std::string> files_where(const Store& folder,
                                                   const std::function<bool(const std::string&)>& test);

/// `message` with a full stop, unless it ends a sentence already, so that more can follow it.
[[nodiscard]] std::string as_sentence(std::string message);

/// Whether `location` is a file of the family, an index of such files, or a folder with either.
[[nodiscard]] bool detect_model_files(const Location& location, const FileFamily& family);

/// Opens the whole set that `location` is, or is a part of. Throws if a folder holds several and none stands out.
[[nodiscard]] Checkpoint open_model_files(const Location& location, const FileFamily& family);

/// Makes `checkpoint` the content of `folder`. The files there that it does not use become its side files, except for
/// hidden ones. Other weights are recorded as omissions, and so are folders, unless they are among `own_folders` or
/// hold one of its files.
void adopt_folder(Checkpoint& checkpoint, const Store& folder, const std::vector<std::string>& own_folders = {});

/// Makes the file `name` a side file, or an omission if it cannot be read.
void add_side_file(Checkpoint& checkpoint, const Store& folder, const std::string& name);

/// Opens the file `name` with `open`. If it is missing or unreadable, records that as damage to `names` instead.
void open_part(Checkpoint& whole, const Store& folder, const std::string& name, const std::vector<std::string>& names,
               const std::function<void(const SharedSource&)>& open);

}  // namespace shardwright
