#pragma once

#include <filesystem>
#include <string>
#include <vector>

/// Giving a folder new contents where another folder cannot take its name. That takes a rename for each entry, so the
/// folder holds `inner_aside_name` meanwhile: readers refuse it, and the next writer can go back.
namespace shardwright {

/// Whether `folder` is a mount point or the working folder, cannot be imitated, or was being filled by a killed run.
[[nodiscard]] bool must_stay_in_place(const std::filesystem::path& folder);

/// A link to one is not.
[[nodiscard]] bool is_real_folder(const std::filesystem::path& path);

/// The names in `folder`, without those that `fill_in_place` uses and the file system's own lost+found.
[[nodiscard]] std::vector<std::string> contents_of(const std::filesystem::path& folder);

/// Moves the entries of `staged` into `folder`, and those that were there beside `staged`. If it throws,
/// `undo_filling` is due.
void fill_in_place(const std::filesystem::path& folder, const std::filesystem::path& staged);

/// Brings back the old contents, if `fill_in_place` did not come to its end.
void undo_filling(const std::filesystem::path& folder);

}  // namespace shardwright
