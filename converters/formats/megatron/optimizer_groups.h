#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/checkpoint/checkpoint.h"

/// What a `fully_reshardable` save of the distributed optimizer has beside its tensors.
namespace shardwright::megatron {

/// "optimizer.state.exp_avg.NAME". The kind of a master weight is "param".
[[nodiscard]] std::string state_name(std::string_view kind, std::string_view weight);

/// Makes the item "optimizer" that of a `fully_reshardable` save, and has "content_metadata" say so. `chain` has the
/// state dict of each chained optimizer, the experts' last: {"optimizer": {"param_groups": [...]}, "grad_scaler": ...}.
void set_reshardable_optimizers(Checkpoint& checkpoint, const std::vector<Value>& chain);

}  // namespace shardwright::megatron
