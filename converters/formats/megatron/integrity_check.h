#pragma once

#include "core/analysis/check.h"
#include "core/checkpoint/checkpoint.h"
#include "core/engine/engine.h"

namespace shardwright::checks {

/// The integrity.json among the checkpoint's files or in its folder. Null if there is none.
[[nodiscard]] SharedSource integrity_manifest(const Checkpoint& checkpoint);

/// Holds the files against Megatron's integrity.json. Without an `engine` it only looks whether they are there.
[[nodiscard]] Check check_integrity(const Checkpoint& checkpoint, const Engine* engine);

}  // namespace shardwright::checks
