#pragma once

#include "converters/formats/torch/share_writer.h"
#include "core/checkpoint/format.h"

/// Writing verl's files of one model under FSDP: a torch.save file of the model, and one of the optimizer, for each
/// rank.
namespace shardwright::torch {

/// "model_world_size_4_rank_0.pt"
[[nodiscard]] std::string rank_file_name(std::string_view set, int ranks, int rank);

/// The R of an entry that is `<name>.rank_<R>`.
[[nodiscard]] std::optional<int> rank_in_name(const Entry& entry);

/// Entries below `optimizer` go into the optimizer's files. A tensor whose `origin` is an example of a share is cut, an
/// entry with a rank in its name is that rank's alone, and every rank gets all others. The ranks are the axes `dp` and
/// `fsdp` of the checkpoint's own mesh.
[[nodiscard]] std::unique_ptr<Writer> make_rank_writer(const Checkpoint& checkpoint, const WriteOptions& options);

}  // namespace shardwright::torch
