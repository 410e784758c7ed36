#pragma once

#include <filesystem>
#include <span>

#include "core/checkpoint/checkpoint.h"
#include "core/storage/local/staged_target.h"

namespace shardwright {

/// Throws unless deleting what is at `path` would lose one checkpoint, with its side files, and nothing else. That goes
/// by the files' names first, so that a damaged or unfinished checkpoint counts. A root whose tracker file stands for
/// its only step is one checkpoint. The codes are "target-is-run" and "target-not-a-checkpoint".
void require_replaceable(const std::filesystem::path& path);

/// As `require_replaceable`, but a tree with the parts that the target gets is one checkpoint too, whatever they are
/// called. Those are the paths in `written`, and the parts that `result` has among its side files.
[[nodiscard]] ReplaceGuard guard_for(const Checkpoint& result, std::span<const std::string> written);

}  // namespace shardwright
