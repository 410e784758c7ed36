#pragma once

#include "converters/api/merge.h"
#include "converters/transforms/lora/merge.h"

namespace shardwright::api {

/// A merge that has passed every check which needs no pass over the weights.
struct PreparedMerge {
    lora::Merge merge;
    PreparedConversion output;
};

[[nodiscard]] PreparedMerge prepare_merge(const MergeRequest& request);

}  // namespace shardwright::api
