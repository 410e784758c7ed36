#pragma once

#include "core/checkpoint/format.h"

/// Orbax, which Tunix and most JAX trainers save with: a step is a folder of items, and an item is a tree of zarr
/// arrays or a JSON file. Flax's msgpack files are here too, since old Orbax kept its trees in them.
namespace shardwright::orbax {

/// False for a folder of steps.
[[nodiscard]] bool detect(const Location& location);
[[nodiscard]] Checkpoint open(const Location& location);

}  // namespace shardwright::orbax
