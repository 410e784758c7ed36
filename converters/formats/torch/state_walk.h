#pragma once

#include <string>
#include <vector>

#include "core/checkpoint/entry.h"

namespace shardwright::torch {

struct SavedEntry {
    KeyPath path;
    ValueRef value;
};

/// Takes a saved object apart into its tensors and the largest parts that hold none. Dicts, lists, tuples, Namespaces
/// and modules are entered. The paths begin with `prefix`.
[[nodiscard]] std::vector<SavedEntry> saved_entries(ValueRef root, KeyPath prefix);

/// What `state_dict()` gives for a pickled nn.Module, in its order. Empty for any other value.
[[nodiscard]] std::vector<std::pair<std::string, ValueRef>> module_state(ValueRef value);

}  // namespace shardwright::torch
