#pragma once

#include <set>
#include <vector>

#include "converters/formats/deepspeed/rank_set.h"

namespace shardwright::deepspeed {

/// What it takes all ranks' model_states files to know. Only stage 3 has one for each rank.
struct ModelRanks {
    /// The frozen parameters, joined from their fragments.
    std::vector<Tensor> frozen;
    /// The buffers that are not the same on all ranks.
    std::vector<std::string> differing = {};
    /// The keys of the values that are not, such as a position in the data.
    std::set<std::string> own_keys = {};
};

/// `first` is the file of rank 0. Before stage 3 it is the only one and holds whole parameters, and `files` is empty.
[[nodiscard]] ModelRanks read_model_ranks(const RankFile& first, RankSet& files);

/// Adds what every rank has under `keys`, as `<name>.rank_<R>`.
void add_each_ranks_values(Checkpoint& checkpoint, RankSet& files, const std::set<std::string>& keys);

}  // namespace shardwright::deepspeed
