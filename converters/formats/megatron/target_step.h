#pragma once

#include "converters/formats/megatron/settings.h"
#include "core/write/planned_write.h"

/// Makes what lies around the tensors of a step true of it: its folder, `args` and run_config.yaml, and the notices for
/// the job that loads it.
namespace shardwright::megatron {

/// The formats of a step, as `--ckpt-format` names them.
inline constexpr std::string_view legacy_format = "torch";
inline constexpr std::string_view dist_format = "torch_dist";
inline constexpr std::string_view fsdp_format = "fsdp_dtensor";

/// Empty if the settings name none.
[[nodiscard]] std::string saved_format(const Checkpoint& checkpoint);

/// Makes the common state and the files beside it describe the target.
void describe_target(Checkpoint& checkpoint, const ConversionOptions& options, std::vector<Setting> changes,
                     std::string_view format);

/// Megatron passes over state that is not under its own names, and over all state in a release.
void report_unused_state(Checkpoint& checkpoint);

void move_side_files_into_step(Checkpoint& checkpoint);

/// "iter_0000010" for a checkpoint with an `iteration`, and otherwise "release".
[[nodiscard]] std::string step_folder_of(const Checkpoint& checkpoint);

/// What the tracker holds to make Megatron load that folder.
[[nodiscard]] std::string tracker_text(const std::string& step_folder);

}  // namespace shardwright::megatron
