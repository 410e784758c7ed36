#pragma once

#include <optional>

#include "core/analysis/check.h"
#include "core/checkpoint/checkpoint.h"
#include "core/engine/engine.h"

/// Seeing the flat buckets of a `dp_reshardable` save as the state of its parameters. docs/megatron.md has the rules.
namespace shardwright::megatron {

[[nodiscard]] bool is_bucket(const Tensor& tensor);
[[nodiscard]] bool has_buckets(const Checkpoint& checkpoint);

/// Gives a save with buckets the entries of a `fully_reshardable` one. This reads a few values of each parameter, and
/// the master weights prove the rest as they are read.
///
/// Buckets that cannot be proven stay, with the note "unproven-state", or with damage if they contradict the weights.
void map_buckets(Checkpoint& checkpoint);

/// Holds all master weights in the buckets to the saved weights, those of ranks' copies too. Without an `engine` it is
/// skipped.
[[nodiscard]] Check check_masters(const Checkpoint& checkpoint, const Engine* engine);

}  // namespace shardwright::megatron
