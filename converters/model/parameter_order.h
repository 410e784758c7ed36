#pragma once

#include "converters/model/model.h"

namespace shardwright {

/// A parameter or a buffer as transformers has it in memory, where experts are stacked and some modules renamed.
struct ModelMember {
    Tensor tensor;
    /// The checkpoint's tensors that it is made of.
    std::vector<std::string> stored;
    bool is_buffer = false;
};

/// The weights in the order of the model's `state_dict()`, which is that of `named_parameters()` too. Their names start
/// with `prefix`. Empty unless parameter_orders.json has the model's type, and a place for each of its weights.
[[nodiscard]] std::vector<ModelMember> members_in_order(const Model& model, const std::string& prefix = "");

}  // namespace shardwright
