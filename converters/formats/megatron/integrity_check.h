#pragma once

#include "core/analysis/check.h"
#include "core/checkpoint/checkpoint.h"
#include "core/engine/engine.h"

namespace shardwright::checks {

/// Holds the files against the checksums of a manifest or an archive. Without an `engine` it only looks whether they
/// are there.
[[nodiscard]] Check check_integrity(const Checkpoint& checkpoint, const Engine* engine);

}  // namespace shardwright::checks
