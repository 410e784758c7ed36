#pragma once

#include "converters/formats/orbax/array_forms.h"
#include "converters/formats/orbax/leaves.h"
#include "converters/formats/orbax/planned_tree.h"

namespace shardwright::orbax {

/// The tensors of a checkpoint, and what is known about each.
struct Arrays {
    const std::vector<Tensor>& tensors;
    const Placement& placement;
    std::vector<ArrayForm> forms;
};

/// Whether a tree can have `value` as a leaf of this name.
[[nodiscard]] bool is_tree_value(const std::string& name, ValueRef value);

/// Throws, naming them, if there are tensors that no tree can hold.
void require_tree_arrays(const std::vector<Tensor>& tensors);

/// Adds the files of a tree item in `folder`, which is "" or ends with a slash. The leaves must be arranged.
void plan_tree(PlannedTree& draft, const std::string& folder, std::span<const Leaf> leaves, const Arrays& arrays,
               const std::string& custom_json);

}  // namespace shardwright::orbax
