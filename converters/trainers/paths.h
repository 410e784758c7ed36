#pragma once

#include <filesystem>

#include "converters/trainers/opening.h"

/// From what a user types as a path to the step that it means. All else in this folder knows only Stores.
namespace shardwright::runs {

/// The folder in NeMo's cache for `nemo://org/model`; a plain path as it is. Throws for any other scheme, and for a
/// name that would leave the cache.
[[nodiscard]] std::filesystem::path local_path(const std::filesystem::path& path);

/// These follow links.
[[nodiscard]] bool is_there(const std::filesystem::path& path);
[[nodiscard]] bool is_folder(const std::filesystem::path& path);

/// `path` without a trailing slash, and spelled so that its last part is its name, which "." is not.
[[nodiscard]] std::filesystem::path named(const std::filesystem::path& path);

/// `path` as an absolute path without links, as far as it exists.
[[nodiscard]] std::filesystem::path real_path(const std::filesystem::path& path);

/// Absent if `path` is no folder. Throws if it is one that cannot be listed.
[[nodiscard]] Folder folder_at(const std::filesystem::path& path);

/// The snapshot that a folder of the hub's cache stands for; any other path as it is.
[[nodiscard]] std::filesystem::path snapshot_at(const std::filesystem::path& path);

/// The step that a path stands for.
struct Resolved {
    Step step;
    /// Set if the path was a run, and `step` is one of its.
    std::optional<Run> run = std::nullopt;
    /// Which step was taken, and which newer ones were not.
    Diagnostics notices = {};
};

/// A run stands for its step `number`, or else for its latest finished step, unless its folder is a checkpoint in its
/// own right. Anything else stands for itself.
[[nodiscard]] Resolved resolve(const std::filesystem::path& path, std::optional<std::int64_t> number,
                               std::span<const Format> formats);

/// As `open_step`, but it throws if there is nothing to open, and an unfinished save is damage. The notices of
/// `resolved` come first among the checkpoint's.
[[nodiscard]] OpenedStep open_resolved(const Resolved& resolved, std::span<const Format> formats);

/// The run at or below `path`. Nothing if that is missing or holds no steps. Throws if it is a single checkpoint.
[[nodiscard]] std::optional<Run> open_run(const std::filesystem::path& path, std::span<const Format> formats);

}  // namespace shardwright::runs
