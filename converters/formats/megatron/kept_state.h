#pragma once

#include <functional>

#include "core/checkpoint/checkpoint.h"
#include "core/checkpoint/value_builder.h"

/// Telling the kinds of Megatron's training state by name, and leaving out those that a target cannot hold.
namespace shardwright::megatron {

using NameTest = std::function<bool(const std::string&)>;

[[nodiscard]] bool is_optimizers(const std::string& name);
/// The optimizer's state, or that of its learning rate, which is of no use without it.
[[nodiscard]] bool goes_with_optimizer(const std::string& name);
[[nodiscard]] bool is_rng_state(const std::string& name);
[[nodiscard]] bool is_of_a_rank_folder(const std::string& name);

/// `optimizer.state.KEY.WEIGHT`, as torch_dist names the state that it keeps by parameter.
struct StateName {
    std::string key;
    std::string weight;

    /// Nothing for any other name.
    [[nodiscard]] static std::optional<StateName> of(const std::string& name);
    [[nodiscard]] bool is_master() const { return key == "param" || key == "fp32_param"; }
};

/// Applies `transform`, which renames, joins or splits weights, to each key of that state too. State that then has no
/// weight of its name and shape is left out, which is a harm.
void transform_with_state(Checkpoint& checkpoint, const std::function<void(Checkpoint&)>& transform);

/// Gives a `fully_sharded_model_space` save, which Megatron no longer loads, the form of a `fully_reshardable` one.
void renew_model_space_state(Checkpoint& checkpoint);

[[nodiscard]] bool has_entry(const Checkpoint& checkpoint, const NameTest& test);

/// Leaves out the entries that `is_left_out` takes. Losing training state in that way is a harm.
void leave_out(Checkpoint& checkpoint, std::string_view reason, Omission::Kind kind, const NameTest& is_left_out);

/// Megatron-FSDP and torch_dist keep the state of each rank in forms that the other cannot read.
void leave_out_rank_state(Checkpoint& checkpoint);

void add_unless_present(Checkpoint& checkpoint, const std::string& name,
                        const std::function<ValueBuilder::Id(ValueBuilder&)>& make);

}  // namespace shardwright::megatron
