#pragma once

#include "converters/transforms/optimizer/form.h"

/// The forms that have PyTorch's named state dict.
namespace shardwright::optimizer {

/// What a training loop saves of `get_state_dict`, under any roots, with a scheduler and counters of its own choice.
extern const Form pytorch_form;

/// That state dict flattened, beside the weights, `train_state`, `lr_scheduler` and `dataloader`.
extern const Form torchtitan_form;

void write_loops_save(const State& state, const Destination& destination, Model& model);
void write_torchtitans_save(const State& state, const Destination& destination, Model& model);

using LoopCounter = std::optional<std::int64_t> Position::*;

/// Which number a training loop keeps under `name`, or null. A loader or a callback may count steps of its own.
[[nodiscard]] LoopCounter counter_named(const std::string& name);

/// The name of the scheduler's state dict, or "". Those that it is made of have longer ones.
[[nodiscard]] std::string scheduler_in(const Checkpoint& checkpoint);

}  // namespace shardwright::optimizer
