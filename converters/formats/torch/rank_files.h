#pragma once

#include <optional>

#include "core/checkpoint/format.h"

namespace shardwright::torch {

/// Opens a folder with one torch.save file for each rank, if `location` is such a folder or one of its files.
///
/// verl's `<set>_world_size_<N>_rank_<R>.pt` always counts. Other names with a rank, such as `rank3.pt`,
/// count only if the files hold DTensors or ShardedTensors, which say how they join.
[[nodiscard]] std::optional<Checkpoint> open_rank_files(const Location& location);

}  // namespace shardwright::torch
