#pragma once

#include <span>

#include "converters/model/optimizer_state.h"

/// The parameter groups in what Megatron saves of an optimizer beside its tensors.
namespace shardwright::megatron {

/// PyTorch's own state dict within `member`, which is one of the chained optimizers. Only an optimizer of float32
/// weights has nothing around it.
[[nodiscard]] ValueRef inner_optimizer(ValueRef member);

[[nodiscard]] std::vector<optimizer::Values> groups_in(ValueRef member);

/// `member` with these groups.
[[nodiscard]] Value with_groups(ValueRef member, std::span<const optimizer::Values> groups);

/// Whether it is the optimizer that experts have to themselves in some layouts.
[[nodiscard]] bool is_for_experts(ValueRef member);
[[nodiscard]] bool is_for_experts(const optimizer::Values& group);

/// The `wd_mult` by which the loader finds `group`. NeMo keeps it as `pre_wd_mult`, which no scheduler applies.
[[nodiscard]] double decay_mark_of(const optimizer::Values& group);

/// A whole number, which may have been saved as a real or as a tensor.
[[nodiscard]] std::optional<std::int64_t> count_of(ValueRef value);

/// How many updates the optimizer has made, by its groups or its `common_step`.
[[nodiscard]] std::optional<std::int64_t> step_in(ValueRef member);

[[nodiscard]] bool is_an_experts(std::string_view parameter);

/// The one of `groups` that a job with `args` puts a parameter in. `axes` are its own, without those of a stack.
/// Nothing if Megatron's standard rules leave none, or several that differ.
[[nodiscard]] std::optional<std::size_t> group_of(std::span<const optimizer::Values> groups, const std::string& name,
                                                  std::size_t axes, ValueRef args);

}  // namespace shardwright::megatron
