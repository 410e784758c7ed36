#pragma once

#include "core/checkpoint/checkpoint.h"
#include "core/layout/mesh.h"

/// State that each model-parallel rank keeps for itself, and that means nothing to the ranks of another layout.
namespace shardwright {

enum class Binding : std::uint8_t {
    none,
    /// Random-number generators and the like. Training goes on without them, on another random path.
    rank_state,
    /// Optimizer state in a rank's own order, of which nothing on disk tells what belongs to which parameter.
    flat_optimizer,
};

/// Judged by the names that Megatron and NeMo use.
[[nodiscard]] Binding binding_of(std::string_view name);

/// If `mesh` divides the model otherwise than the checkpoint was saved, leaves out its rank state, with a notice.
/// Throws if it has flat optimizer state then, since that must not be lost unasked.
void release_bound_state(Checkpoint& checkpoint, const Mesh& mesh);

}  // namespace shardwright
