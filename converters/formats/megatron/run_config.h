#pragma once

#include "converters/formats/megatron/settings.h"

/// run_config.yaml, from which Megatron-Bridge builds a step's model, and newer releases of Megatron learn what the
/// step holds.
namespace shardwright::megatron {

/// Makes the file among the side files, if there is one, agree with `changes`, the `args` and the embedding's rows.
void update_run_config(Checkpoint& checkpoint, const std::vector<Setting>& changes);

}  // namespace shardwright::megatron
