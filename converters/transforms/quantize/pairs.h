#pragma once

#include "core/layout/plan.h"

/// Quantised weights and their scales, which mean nothing apart.
namespace shardwright {

/// Sets `quantized_with` on each quantised weight that has scales beside it, and on those scales. It goes by the names
/// in the files, so it comes before any selection or renaming.
void pair_quantized_tensors(Checkpoint& checkpoint);

struct QuantizedWeight {
    const Tensor* weight;
    const Tensor* scales;
    /// The further tensors that describe it, such as bitsandbytes' tables.
    std::vector<const Tensor*> companions;

    [[nodiscard]] bool is_bitsandbytes() const { return weight->quantized_with.ends_with(".absmax"); }
};

/// The pairs that `pair_quantized_tensors` found, under their present names. Throws if one has been parted.
[[nodiscard]] std::vector<QuantizedWeight> quantized_weights(const Checkpoint& checkpoint);

/// The extents of the blocks that share a scale, from `config`, the checkpoint's config.json. Throws if neither that
/// nor the shapes settle them.
[[nodiscard]] Dims block_of(const QuantizedWeight& pair, ValueRef config);

/// Throws if `plan` writes a weight without its scales, or the other way round, or makes a new cut inside a block.
/// Returns notices about scales that are not cut as their weights are.
[[nodiscard]] Diagnostics check_quantized_plan(const Checkpoint& checkpoint, const Plan& plan);

}  // namespace shardwright
