#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "core/checkpoint/format.h"

namespace shardwright::torch {

/// The files of one kind of state, such as the model's or the optimizer's.
struct RankSet {
    std::map<int, std::string> files;  ///< By rank.
    std::set<int> world_sizes;         ///< As the names or an index state them, if they do.
};

using RankSets = std::map<std::string, RankSet>;

[[nodiscard]] bool holds_distributed_tensors(const SharedSource& file);

/// Adds the entries of `sets`, of which there is at least one, to `checkpoint`. A file that is missing is damage.
[[nodiscard]] Checkpoint join_rank_sets(const Store& folder, const RankSets& sets, Checkpoint checkpoint);

/// Opens a folder with one torch.save file for each rank, if `location` is such a folder or one of its files.
///
/// verl's `<set>_world_size_<N>_rank_<R>.pt` always counts. Other names with a rank, such as `rank3.pt`,
/// count only if the files hold DTensors or ShardedTensors, which say how they join.
[[nodiscard]] std::optional<Checkpoint> open_rank_files(const Location& location);

}  // namespace shardwright::torch
