#pragma once

#include <filesystem>

namespace shardwright {

/// Throws unless deleting what is at `path` would lose one checkpoint, with its side files, and nothing else. That goes
/// by the files' names first, so that a damaged or unfinished checkpoint counts. A root whose tracker file stands for
/// its only step is one checkpoint. The codes are "target-is-run" and "target-not-a-checkpoint".
void require_replaceable(const std::filesystem::path& path);

}  // namespace shardwright
