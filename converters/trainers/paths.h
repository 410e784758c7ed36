#pragma once

#include "converters/trainers/run.h"
#include "core/base/diagnostic.h"
#include "core/checkpoint/format.h"

/// From what a user types as a path to the checkpoint that it means.
namespace shardwright::runs {

/// The folder in NeMo's cache for `nemo://org/model`; a plain path as it is. Throws for any other scheme, and for a
/// name that would leave the cache.
[[nodiscard]] std::filesystem::path local_path(const std::filesystem::path& path);

/// The checkpoint that a path stands for.
struct Resolved {
    std::filesystem::path path;
    /// Set if the path was a run, and this is the step that stands for it.
    std::optional<Step> step = std::nullopt;
    /// Which step was taken, and which newer ones were not.
    Diagnostics notices = {};
};

/// A run stands for its step `number`, or else for its latest finished step, unless its folder is a checkpoint in its
/// own right. Anything else stands for itself.
[[nodiscard]] Resolved resolve(const std::filesystem::path& path, std::optional<std::int64_t> number,
                               std::span<const Format> formats);

/// As `open_checkpoint`, and heeds an integrity.json in the folder whatever the format is.
[[nodiscard]] Checkpoint open_with_manifest(const Location& location, std::span<const Format> formats);

/// Opens what `resolve` gives. Its notices come first among the checkpoint's, and an unfinished step is damage.
[[nodiscard]] Checkpoint open_path(const std::filesystem::path& path, std::optional<std::int64_t> number,
                                   std::span<const Format> formats);

/// Where one of `formats` recognises the checkpoint at `path`: there, or in its folder of weights.
[[nodiscard]] std::optional<Location> recognise(const std::filesystem::path& path, std::span<const Format> formats);

/// The run at or below `path`. Nothing if that is missing or holds no steps. Throws if it is a single checkpoint.
[[nodiscard]] std::optional<Run> open_run(const std::filesystem::path& path, std::span<const Format> formats);

}  // namespace shardwright::runs
