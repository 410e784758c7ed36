#pragma once

#include "core/analysis/expectation.h"
#include "core/checkpoint/checkpoint.h"

namespace shardwright::checks {

/// What the checkpoint's format, settings, config and tokenizer say of its numbers. What cannot be read says nothing.
[[nodiscard]] ModelFacts model_facts_of(const Checkpoint& checkpoint);
/// As much of that as concerns `tensors`.
[[nodiscard]] ModelFacts model_facts_of(const Checkpoint& checkpoint, std::span<const Tensor> tensors);

}  // namespace shardwright::checks
