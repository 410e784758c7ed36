#pragma once

#include <set>

#include "core/checkpoint/format.h"

namespace shardwright::training {

/// A finished step under a manager's root.
struct SavedStep {
    std::int64_t number;
    std::filesystem::path path;
};

/// What saving and loading must be told about files. converters/training.h fills it in.
struct Backend {
    /// Those that can be saved in. Their `adapt` must not ask for a layout.
    std::span<const Format> formats;
    /// For a state with sharded entries, for one without, and the suffix of the latter's one file.
    std::string_view folder_format;
    std::string_view file_format;
    std::string_view file_suffix;

    /// Opens a checkpoint, or the latest step of a run.
    Checkpoint (*open)(const std::filesystem::path& path);
    /// Takes out of the names what their format adds to each, unless they are `wanted` as they are.
    void (*undecorate)(Checkpoint& checkpoint, const std::set<std::string>& wanted);

    std::string (*step_name)(std::string_view format, std::int64_t step);
    /// Whether a format knows the folder at `path`, however damaged it may be.
    bool (*is_checkpoint)(const std::filesystem::path& path);
    /// Throws unless what is at `path` is one checkpoint and nothing else.
    void (*require_replaceable)(const std::filesystem::path& path);
    /// Oldest first. None if `root` does not exist.
    std::vector<SavedStep> (*finished_steps)(const std::filesystem::path& root);
};

}  // namespace shardwright::training
