#pragma once

#include <vector>

#include "core/engine/write_tiles.h"

namespace shardwright {

/// Divides the elements of `checkpoint` among `ranks`, evenly by bytes and the same way in every process.
///
/// A part is a whole tensor, or a range of a large one's first axis. Such a range ends where stored shards end, if that
/// leaves it small enough: a rank that reads some of a shard must read all of it to check its CRC.
[[nodiscard]] std::vector<std::vector<TensorPart>> work_shares(const Checkpoint& checkpoint, int ranks);

}  // namespace shardwright
