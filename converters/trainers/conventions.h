#pragma once

#include "converters/trainers/folder.h"
#include "converters/trainers/run.h"
#include "core/base/error.h"

namespace shardwright::runs {

/// Megatron-LM and Megatron-Bridge.
extern const Convention megatron;
extern const Convention verl;
extern const Convention deepspeed;
extern const Convention transformers;
extern const Convention torchtitan;
extern const Convention orbax;
/// NeMo 2, and the checkpoints folder of NeMo 1.
extern const Convention nemo;
extern const Convention lightning;
/// Folders such as step_100, from a training loop of one's own.
extern const Convention numbered;

/// Adds the entry `name` of the run's folder as a step.
Step& add_step(Run& run, const std::string& name, std::optional<std::int64_t> number = std::nullopt);

/// The sign that `folder` holds a save without the index that is written last, or "".
[[nodiscard]] std::string missing_index(const fs::path& folder);

/// The parts of a step that transformers' Trainer or verl saved as a tree of folders. Any other path is one checkpoint.
[[nodiscard]] Contents parts_of(const fs::path& step);

/// `parts_of` its path.
[[nodiscard]] Contents whole_step(const Step& step);

/// The folder with the tensors of a NeMo step, such as its weights/; for any other path, that path.
[[nodiscard]] fs::path weights_of(const fs::path& step);

/// The step that `path` is the weights/ of; for any other path, that path.
[[nodiscard]] fs::path step_around(const fs::path& path);

/// Whether `name` is mp_rank_00, tp_rank_00_pp_rank_000 or fsdp_shard_00000, with any numbers.
[[nodiscard]] bool is_rank_folder(const std::string& name);

/// The sign that NeMo has marked `step`, or the step that it is a link to, as unfinished. "" if it has not.
[[nodiscard]] std::string marker_sign(const fs::path& step);

/// `path` as a step, judged as NeMo would. It needs no run around it.
[[nodiscard]] Step lone_step(const fs::path& path);

}  // namespace shardwright::runs
