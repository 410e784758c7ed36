#pragma once

#include "core/base/diagnostic.h"
#include "core/layout/layout.h"
#include "core/layout/model_outline.h"

namespace shardwright {

/// What a layout does to one tensor.
struct TensorCut {
    struct Step {
        std::size_t mesh_axis;
        std::size_t axis;
    };

    /// Then mesh axes are those of `Mesh::experts()`.
    bool is_of_experts = false;
    /// The stage that holds it, unless all do or it is a stack of layers.
    std::optional<int> stage;
    /// Whether the last stage holds a copy, which it never stores.
    bool is_tied = false;
    Membership layers;
    Membership experts;
    /// The lengths of the parts of `fused_axis`, each of which the steps cut. Empty if it is of one piece.
    std::vector<std::int64_t> segments;
    std::size_t fused_axis = 0;
    /// Each cuts the parts that the one before it made, as `torch.chunk` does.
    std::vector<Step> steps;
};

/// A layout's rules, applied to a checkpoint.
struct Cuts {
    std::vector<TensorCut> tensors;
    /// Empty if the model has no layers.
    std::vector<int> stage_of_layer;
    std::vector<std::string> uncovered;
    Diagnostics notices;
};

/// Throws as `place` does.
[[nodiscard]] Cuts cuts_of(const Checkpoint& checkpoint, const Layout& layout);

}  // namespace shardwright
