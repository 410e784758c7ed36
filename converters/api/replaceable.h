#pragma once

#include <filesystem>

#include "core/checkpoint/checkpoint.h"
#include "core/storage/local/staged_target.h"

namespace shardwright {

/// Throws unless deleting what is at `path` would lose one checkpoint, with its side files, and nothing else. That goes
/// by the files' names first, so that a damaged or unfinished checkpoint counts. A root whose tracker file stands for
/// its only step is one checkpoint. The codes are "target-is-run" and "target-not-a-checkpoint".
void require_replaceable(const std::filesystem::path& path);

/// As `require_replaceable`, but a tree with the parts that `step` has is one checkpoint too, whatever they are called.
[[nodiscard]] ReplaceGuard guard_for(const Checkpoint& step);

}  // namespace shardwright
