#pragma once

#include <string_view>

#include "core/checkpoint/checkpoint.h"

/// Telling a model's weights from the state of its training.
namespace shardwright {

/// What an entry is for, judged by the names that trainers use. An unknown name counts as part of the model.
[[nodiscard]] Role role_of(std::string_view name);

/// The role that `entry` was given at opening, or else the one that its name suggests.
[[nodiscard]] Role role_of(const Entry& entry);

/// Gives entries their role where the files tell more than the names: all tensors of a model folder are weights, and a
/// dict with `param_groups` is an optimizer. It comes before any selection or renaming.
void assign_roles(Checkpoint& checkpoint);

/// Whether training would go another way without `tensor`: it is of an optimizer or a scheduler, or gives the
/// position in the data. Counters and RNG state are not among these.
[[nodiscard]] bool is_training_state(const Tensor& tensor);

/// Whether a trainer keeps its state under `name` beside the weights: "optimizer.pt", "rng_state.pth", or a folder such
/// as "global_step10/".
[[nodiscard]] bool is_training_file(std::string_view name);

/// Whether such a file holds more than counters or RNG state.
[[nodiscard]] bool is_training_state_file(std::string_view name);

/// The names of all such tensors, items and side files, without the items that are empty.
[[nodiscard]] std::vector<std::string> training_state_in(const Checkpoint& checkpoint);

/// The harm of a target from which training cannot go on as it would from the source.
[[nodiscard]] Diagnostic state_lost(std::string_view cause);

}  // namespace shardwright
