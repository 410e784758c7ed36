#pragma once

#include <optional>

#include "core/checkpoint/format.h"

/// What torch_checkpointing writes, as for torchtitan: `ITEM_RANK.pt` for each item and rank, and `metadata.pkl`.
namespace shardwright::torch {

/// Whether `location` is the `metadata.pkl` of such a save.
[[nodiscard]] bool is_item_index(const Location& location);

/// Nothing unless `location` is such a save, or a file of one.
[[nodiscard]] std::optional<Checkpoint> open_item_files(const Location& location);

}  // namespace shardwright::torch
