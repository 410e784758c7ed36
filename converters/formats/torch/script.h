#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/checkpoint/value_graph.h"

namespace shardwright::torch {

/// What is read of a TorchScript module. Its pickle has all attributes alike, and only its code says which of them are
/// parameters and buffers. None of that code is run.
struct ScriptState {
    /// What `state_dict()` gives, in its order.
    std::vector<std::pair<std::string, ValueRef>> tensors;
    /// The attributes that hold other tensors, which `state_dict()` leaves out as well.
    std::vector<std::string> attributes = {};
    /// The attributes whose tensors lie inside an object of one of torch's C++ classes, as quantised weights do.
    std::vector<std::string> packed = {};
};

/// `read_code` gives the file of a Python module, such as "__torch__/torch/nn/modules/linear.py", or "".
[[nodiscard]] ScriptState script_state(ValueRef module,
                                       const std::function<std::string(const std::string&)>& read_code);

}  // namespace shardwright::torch
