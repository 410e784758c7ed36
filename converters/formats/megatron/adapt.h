#pragma once

#include <optional>

#include "core/write/write_job.h"

/// The steps that make a checkpoint what Megatron's loaders expect, shared by the formats that they load.
namespace shardwright::megatron {

/// "iter_0000010" for a checkpoint with an `iteration`, and otherwise "release".
[[nodiscard]] std::string step_folder_of(const Checkpoint& checkpoint);

/// What the tracker holds to make Megatron load that folder.
[[nodiscard]] std::string tracker_text(const std::string& step_folder);

/// Leaves out what only mp_rank files can hold, and gives the objects the form and the names of torch_dist.
void keep_to_torch_dist(Checkpoint& checkpoint);

/// `file`, to be copied into `folder` of the target.
[[nodiscard]] SharedSource moved_into(std::string_view folder, const SharedSource& file);

/// How many layers the decoder has.
[[nodiscard]] std::int64_t layers_of(const Checkpoint& checkpoint);

}  // namespace shardwright::megatron
