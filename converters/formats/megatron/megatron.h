#pragma once

#include "core/checkpoint/format.h"

/// The ways in which Megatron-LM lays out one iteration. The first three give the same logical tensors, under the names
/// of torch_dist, and the common state (`args`, `iteration`) as values. What is written is a root for Megatron's
/// `--load`: a tracker, and the iteration that it names. That root opens too.
namespace shardwright::megatron {

/// DCP with Megatron's conventions.
[[nodiscard]] bool detect_dist(const Location& location);
[[nodiscard]] Checkpoint open_dist(const Location& location);
[[nodiscard]] Checkpoint adapt_dist(Checkpoint checkpoint, ConversionOptions& options);
[[nodiscard]] std::unique_ptr<Writer> make_dist_writer(const Checkpoint& checkpoint, const WriteOptions& options);

/// A zarr array for each tensor.
[[nodiscard]] bool detect_zarr(const Location& location);
[[nodiscard]] Checkpoint open_zarr(const Location& location);

/// A torch.save file for each model-parallel rank, in mp_rank folders.
[[nodiscard]] bool detect_legacy(const Location& location);
[[nodiscard]] Checkpoint open_legacy(const Location& location);
[[nodiscard]] Checkpoint adapt_legacy(Checkpoint checkpoint, ConversionOptions& options);
/// Of the placement it uses only the mesh, since every rank's file must hold all that the rank does.
[[nodiscard]] std::unique_ptr<Writer> make_legacy_writer(const Checkpoint& checkpoint, const WriteOptions& options);

/// A plain DCP of the wrapped model's state dict, as Megatron-FSDP saves it. It is read as any DCP is.
[[nodiscard]] bool is_fsdp_step(const Checkpoint& checkpoint);
[[nodiscard]] Checkpoint open_fsdp(const Location& location);
[[nodiscard]] Checkpoint adapt_fsdp(Checkpoint checkpoint, ConversionOptions& options);
[[nodiscard]] std::unique_ptr<Writer> make_fsdp_writer(const Checkpoint& checkpoint, const WriteOptions& options);

}  // namespace shardwright::megatron
