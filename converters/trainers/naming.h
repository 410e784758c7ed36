#pragma once

#include "converters/trainers/run.h"

/// How trainers name their steps and mark them as finished: the functions in the rows of their table.
namespace shardwright::runs {

// Those that name their latest step in a tracker, which they write once the step is complete.
bool find_verl_steps(Run& run);
bool find_megatron_steps(Run& run);
bool find_deepspeed_steps(Run& run);
bool find_composer_steps(Run& run);
[[nodiscard]] std::string megatron_sign(const Step& step, const Folder& folder);

// Those whose latest step has the highest number.
bool find_transformers_steps(Run& run);
bool find_torchtitan_steps(Run& run);
bool find_orbax_steps(Run& run);
bool find_flax_steps(Run& run);
/// Folders such as step_100, which is how most loops name theirs.
bool find_usual_steps(Run& run);
/// Those, or else any saves that numbers tell apart.
bool find_numbered_steps(Run& run);
[[nodiscard]] std::string transformers_sign(const Step& step, const Folder& folder);
[[nodiscard]] std::string accelerate_sign(const Step& step, const Folder& folder);
[[nodiscard]] std::string torchtitan_sign(const Step& step, const Folder& folder);
[[nodiscard]] std::string olmo_sign(const Step& step, const Folder& folder);
[[nodiscard]] std::string orbax_sign(const Step& step, const Folder& folder);
[[nodiscard]] std::string numbered_sign(const Step& step, const Folder& folder);
/// Whether `name` has a number that a word before it calls a step or an epoch.
[[nodiscard]] bool is_step_name(const std::string& name);

// Lightning, and NeMo on top of it. A step's name is the user's template, filled with metrics.
bool find_nemo_steps(Run& run);
bool find_lightning_steps(Run& run);
[[nodiscard]] std::string templated_sign(const Step& step, const Folder& folder);
/// Whether the name alone shows that a Lightning callback made it.
[[nodiscard]] bool is_templated(const std::string& name);
/// Sets the role and the numbers of `step` as NeMo would.
void read_template(Step& step);
/// Whether `name` is mp_rank_00, tp_rank_00_pp_rank_000 or fsdp_shard_00000, with any numbers.
[[nodiscard]] bool is_rank_folder(const std::string& name);
/// The folder in a NeMo step that has its tensors, such as "weights". Empty if there is none.
[[nodiscard]] std::string weights_in(const Folder& step);
/// The sign that NeMo has marked `step`, or the step that it is a link to, as unfinished. "" if it has not.
[[nodiscard]] std::string marker_sign(const Step& step);

/// The sign that `folder` holds a save without the index that is written last, or "".
[[nodiscard]] std::string missing_index(const Folder& folder);
/// That for a step's folder. A step of one file must be there, and not be empty.
[[nodiscard]] std::string plain_sign(const Step& step, const Folder& folder);

}  // namespace shardwright::runs
