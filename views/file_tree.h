#pragma once

#include "core/checkpoint/name_tree.h"

namespace shardwright::views {

/// The shards of `checkpoint` by rank, where that is known, and then by file. Each leaf is one shard, with its tensor
/// and its own bytes. It points into `checkpoint`.
[[nodiscard]] NameNode make_file_tree(const Checkpoint& checkpoint);

}  // namespace shardwright::views
