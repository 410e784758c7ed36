#pragma once

#include <vector>

#include "converters/formats/deepspeed/rank_set.h"

namespace shardwright::deepspeed {

/// What it takes all ranks' model_states files to know. Only stage 3 has one for each rank.
struct ModelRanks {
    /// The frozen parameters, joined from their fragments.
    std::vector<Tensor> frozen;
    /// The buffers and values that are not the same on all ranks.
    std::vector<std::string> differing;
};

/// `first` is the file of rank 0. Before stage 3 it is the only one and holds whole parameters, and `files` is empty.
[[nodiscard]] ModelRanks read_model_ranks(const RankFile& first, RankSet& files);

}  // namespace shardwright::deepspeed
