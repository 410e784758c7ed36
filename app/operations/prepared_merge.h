#pragma once

#include "app/operations/merge.h"
#include "converters/lora/merge.h"

namespace shardwright::operations {

/// A merge that has passed every check which needs no pass over the weights.
struct PreparedMerge {
    lora::Merge merge;
    PreparedConversion output;
};

[[nodiscard]] PreparedMerge prepare_merge(const MergeRequest& request);

}  // namespace shardwright::operations
