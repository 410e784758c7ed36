#pragma once

#include <set>

#include "converters/model/optimizer_state.h"

/// An optimizer's state dict with parameters' names for keys, as PyTorch's `get_state_dict` gives it and as a ZeRO save
/// opens: `ROOT.state.NAME.KEY`, and `ROOT.param_groups`.
namespace shardwright::optimizer {

/// How such a state dict lies in a checkpoint.
struct NamedLayout {
    KeyPath root = {{"optimizer"}};
    /// What the weights' names have before those that the optimizer knows, with its dot: "model.".
    std::string weights_prefix = {};
    /// Each parameter has its group's settings, as `param_groups.NAME.KEY`, and the keys below the root are one.
    bool is_flattened = false;
    /// Of the tensor that holds a step. Nothing for a plain integer.
    std::optional<DType> step_dtype = DType::float32;
    /// The keys of the groups' settings that are tensors, as the rate of a captured step is.
    std::set<std::string> tensor_settings = {};
    /// A group repeats its "params" as "param_names".
    bool repeats_names = false;
};

/// What stands before "param_groups", whatever their members are. Nothing unless exactly one dict has that key.
[[nodiscard]] std::optional<KeyPath> root_of_groups(const Checkpoint& checkpoint);

/// Nothing unless `checkpoint` has exactly one such state dict, of weights that it has too. Reads no tensor.
[[nodiscard]] std::optional<NamedLayout> find_named(const Checkpoint& checkpoint);

/// The parameters, the groups and `origin.optimizer`.
[[nodiscard]] State read_named(const Checkpoint& checkpoint, const NamedLayout& layout);

/// Adds the parameters' moments and steps, and the groups. This form has no place for master copies.
void write_named(const State& state, const NamedLayout& layout, Checkpoint& checkpoint);

}  // namespace shardwright::optimizer
