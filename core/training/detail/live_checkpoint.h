#pragma once

#include "core/checkpoint/checkpoint.h"
#include "core/training/detail/global_index.h"

namespace shardwright::training::detail {

/// The blocks that `rank` writes, in the order of the index.
[[nodiscard]] std::vector<Memory> memory_to_write(const GlobalIndex& index, const LocalState& local, int rank);

/// The state of all ranks as a Checkpoint whose shards have the ranks that write them. Only those of `rank` can be
/// read: from `memory`, which is as `memory_to_write` lists it, and only while somebody holds that.
[[nodiscard]] Checkpoint live_checkpoint(const GlobalIndex& index, std::vector<Item> items, int rank,
                                         const std::weak_ptr<const std::vector<Memory>>& memory);

}  // namespace shardwright::training::detail
