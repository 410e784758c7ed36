#pragma once

#include "converters/transforms/lora/merge.h"

/// Whether the weights' own dtype keeps enough of the updates. It is asked only if the user has named no dtype.
namespace shardwright::lora {

/// The sums of a few bands of `weight`, spread evenly, which adds them to `tally`. None if it is damaged.
[[nodiscard]] UpdateSums sample_of(const Tensor& weight, const UpdateTally& tally);

/// A harm if rounding loses over half of some adapter's update, by `sums` of the plan's weights. Sums that cover only a
/// part must show it with a margin.
[[nodiscard]] std::optional<Diagnostic> judge_rounding(const Report& plan,
                                                       const std::map<std::string, UpdateSums>& sums);

}  // namespace shardwright::lora
