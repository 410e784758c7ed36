#pragma once

#include <string>
#include <vector>

#include "core/checkpoint/checkpoint.h"
#include "core/engine/engine.h"

namespace shardwright {

/// The SHA-256 of each tensor, in hex: of its elements in C order, little-endian. It does not depend on the format or
/// the layout.
[[nodiscard]] std::vector<std::string> sha256_of_tensors(const Engine& engine, const Checkpoint& checkpoint);

}  // namespace shardwright
