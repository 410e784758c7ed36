#pragma once

#include "converters/model/model.h"
#include "core/analysis/expectation.h"

namespace shardwright::checks {

/// What the checkpoint's format, settings, config and tokenizer say of its numbers. What cannot be read says nothing.
[[nodiscard]] ModelFacts model_facts_of(const Model& model);
/// As much of that as concerns `tensors`.
[[nodiscard]] ModelFacts model_facts_of(const Model& model, std::span<const Tensor> tensors);

/// The same for the parts of a step, each of which is a model of its own.
[[nodiscard]] std::function<ModelFacts(const Checkpoint&)> facts_by(std::shared_ptr<const Families> families);

}  // namespace shardwright::checks
