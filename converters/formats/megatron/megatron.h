#pragma once

#include "core/checkpoint/format.h"

/// The three ways in which Megatron-LM lays out one iteration. All give the same logical tensors, under the names of
/// torch_dist, and the common state (`args`, `iteration`) as values.
namespace shardwright::megatron {

/// DCP with Megatron's conventions.
[[nodiscard]] bool detect_dist(const Location& location);
[[nodiscard]] Checkpoint open_dist(const Location& location);

/// A zarr array for each tensor.
[[nodiscard]] bool detect_zarr(const Location& location);
[[nodiscard]] Checkpoint open_zarr(const Location& location);

/// A torch.save file for each model-parallel rank, in mp_rank folders.
[[nodiscard]] bool detect_legacy(const Location& location);
[[nodiscard]] Checkpoint open_legacy(const Location& location);

}  // namespace shardwright::megatron
