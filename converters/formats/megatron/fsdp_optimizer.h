#pragma once

#include "core/checkpoint/checkpoint.h"

/// Megatron-FSDP keeps its optimizer as `optimizer.state.NAME.KEY`, and each parameter's group beside that. It has no
/// master weights, since the weights that it saves are those.
namespace shardwright::megatron {

/// Gives a step of Megatron-FSDP the optimizer of a `fully_reshardable` save, named after its weights as they are. One
/// that cannot be tied to them stays, with the note "unproven-state".
void take_reshardable_optimizer(Checkpoint& checkpoint);

/// The other way, for weights that have the names of a model's state dict. What cannot be placed is left out, which is
/// a harm.
void take_fsdp_optimizer(Checkpoint& checkpoint);

}  // namespace shardwright::megatron
