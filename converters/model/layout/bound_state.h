#pragma once

#include "core/checkpoint/checkpoint.h"
#include "core/layout/mesh.h"

/// State that each model-parallel rank keeps for itself, and that means nothing to the ranks of another layout.
namespace shardwright {

enum class LayoutDependence : std::uint8_t {
    none,
    /// Random-number generators and the like. Training goes on without them, on another random path.
    rank_state,
    /// Optimizer state in a rank's own order, of which nothing on disk tells what belongs to which parameter.
    flat_optimizer,
};

/// Judged by the names that Megatron and NeMo use.
[[nodiscard]] LayoutDependence layout_dependence_of(std::string_view name);

/// Leaves out the rank state that the ranks of `mesh` cannot use. Throws if there is optimizer state that is flat or
/// interleaved, and `mesh` divides the model otherwise than it was saved, since that must not be lost unasked.
void drop_layout_bound_state(Checkpoint& checkpoint, const Mesh& mesh);

}  // namespace shardwright
