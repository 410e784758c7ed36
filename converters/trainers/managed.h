#pragma once

#include "core/training/backend.h"

/// The steps under the root of a CheckpointManager.
namespace shardwright::runs {

/// "100" in Orbax's formats, as Tunix names a step, and otherwise "step_100".
[[nodiscard]] std::string managed_step_name(std::string_view format, std::int64_t step);

/// Oldest first. Both forms count, with any prefix and padding that Orbax allows, so a run may change its format.
/// Throws if two folders are the same step.
[[nodiscard]] std::vector<training::SavedStep> finished_managed_steps(const std::filesystem::path& root);

}  // namespace shardwright::runs
