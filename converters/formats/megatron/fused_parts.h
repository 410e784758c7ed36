#pragma once

#include "core/checkpoint/checkpoint.h"

/// Parameters that one of Megatron's formats stores whole, and another in parts along their rows.
namespace shardwright::megatron {

/// Megatron-FSDP saves the gate and the up projection of SwiGLU apart, as `weight_w` and `weight_v`.
void join_gated_halves(Checkpoint& checkpoint);
void split_gated_halves(Checkpoint& checkpoint);

/// Only torch_dist saves the projections and convolutions of Mamba and of the gated delta net in parts, such as
/// `in_proj.weight.query`. Elsewhere their rows are in an order that depends on `tp`, so these throw unless it is 1.
void join_mixer_parts(Checkpoint& checkpoint, int tp);
void split_mixer_parts(Checkpoint& checkpoint, int tp);

}  // namespace shardwright::megatron
