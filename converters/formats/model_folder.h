#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/checkpoint/format.h"

/// How the files of a folder become parts of a checkpoint, side files or omissions. All readers share this.
namespace shardwright {

/// Each missing rank of a save is listed as damage, so a wrong count in a file must not make up ranks at will.
inline constexpr std::int64_t max_missing_ranks = 4096;

[[nodiscard]] bool has_suffix(std::string_view name, std::span<const std::string_view> suffixes);

/// The files at the top of `folder` whose names pass `test`, without hidden ones.
[[nodiscard]] std::vector<std::string> files_where(const Store& folder,
                                                   const std::function<bool(const std::string&)>& test);

/// Makes `checkpoint` the content of `folder`. The model's and the trainer's files there become its side files. All
/// else is recorded as an omission, unless it is among `own_folders` or holds one of its files.
void adopt_folder(Checkpoint& checkpoint, const Store& folder, const std::vector<std::string>& own_folders = {});

/// Records the file or folder `name` as an omission, with the reason that its kind gives.
void leave_behind(Checkpoint& checkpoint, const std::string& name);

/// Makes the file `name` a side file, or an omission if it cannot be read.
void add_side_file(Checkpoint& checkpoint, const Store& folder, const std::string& name);

/// Records `file` as a part of `whole`, and an Error from `take` as damage to `names`.
void take_part(Checkpoint& whole, const SharedSource& file, const std::vector<std::string>& names,
               const std::function<void()>& take);

/// Opens the file `name` with `open`. If it is missing or unreadable, records that as damage to `names` instead.
void open_part(Checkpoint& whole, const Store& folder, const std::string& name, const std::vector<std::string>& names,
               const std::function<void(const SharedSource&)>& open);

}  // namespace shardwright
