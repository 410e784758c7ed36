#pragma once

#include "core/engine/engine.h"

namespace shardwright {

/// The elements of `part` of the tile, each `width` bytes, in C order: in place if they are consecutive there, and
/// otherwise gathered into the tile's scratch.
[[nodiscard]] const std::byte* consecutive(const Device& device, const Tile& tile, const Box& part, std::int64_t width);

}  // namespace shardwright
