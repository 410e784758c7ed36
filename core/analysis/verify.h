#pragma once

#include <span>

#include "core/checkpoint/checkpoint.h"
#include "core/engine/engine.h"

namespace shardwright {

/// Throws unless `copy` holds every tensor of `original` bit for bit, and every value but those in `omissions`.
/// Objects of unknown classes are compared by their class only.
void verify_copy(const Engine& engine, const Checkpoint& original, const Checkpoint& copy,
                 std::span<const Omission> omissions);

}  // namespace shardwright
