#pragma once

#include "converters/transforms/optimizer/form.h"

/// Megatron's state by parameter, as Megatron-LM, Megatron-Bridge and NeMo save it in torch_dist:
/// `optimizer.state.KIND.NAME`, with the groups and the scheduler in the common state.
namespace shardwright::optimizer {

extern const Form megatron_form;

/// The `args` of the job that saved `checkpoint`, and what Megatron-Bridge has of them in run_config.yaml.
[[nodiscard]] Value megatrons_job_args(const Checkpoint& checkpoint);

/// How far the run that saved `checkpoint` had come.
[[nodiscard]] Position megatrons_position(const Checkpoint& checkpoint);

/// The samples in each of its steps. Nothing if that is not recorded, or has changed during the run.
[[nodiscard]] std::optional<std::int64_t> megatrons_batch_size(const Checkpoint& checkpoint);

/// The axes of one parameter in `weight`, which may stack those of layers and experts.
[[nodiscard]] std::size_t unstacked_axes(const Tensor& weight);

/// The row's `write`, for another trainer's state.
void write_for_megatron(const State& state, const Destination& destination, Model& model);

}  // namespace shardwright::optimizer
