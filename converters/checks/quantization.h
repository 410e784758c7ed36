#pragma once

#include <optional>

#include "converters/model/model.h"
#include "core/analysis/check.h"
#include "core/layout/plan.h"

/// Whether quantised weights are whole: in a checkpoint, and in what is to be written.
namespace shardwright::checks {

/// Whether each quantised weight has the scales that config.json asks for. Nothing for a model that is not quantised.
[[nodiscard]] std::optional<Check> check_quantization(const Model& model);

/// Throws if `plan` writes a weight without its scales, or the other way round, or makes a new cut inside a block.
/// Returns what else is wrong with the quantisation of `checkpoint` as a target.
[[nodiscard]] Diagnostics check_quantized_plan(const Checkpoint& checkpoint, const ModelConfig& config,
                                               const Plan& plan);

}  // namespace shardwright::checks
