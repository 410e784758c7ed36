#pragma once

#include <vector>

#include "core/checkpoint/checkpoint.h"
#include "core/layout/mesh.h"

/// A job has one optimizer for its dense weights, and another for its experts if those lie on other groups of ranks. It
/// loads only a state with as many.
namespace shardwright::megatron {

/// What the common state has of each optimizer, the experts' last. Empty if there is none.
[[nodiscard]] std::vector<Value> optimizers_in(const Checkpoint& checkpoint);

/// Gives state that is kept by parameter the optimizers of a job on `mesh`.
void chain_optimizers_for(Checkpoint& checkpoint, const Mesh& mesh);

}  // namespace shardwright::megatron
