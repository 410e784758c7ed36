#pragma once

#include <string>
#include <vector>

#include "core/checkpoint/checkpoint.h"

namespace shardwright::dcp {

/// The items cut as `dcp.save` cuts a state dict, since `dcp.load` asks for exactly those names: a mapping is always
/// entered, a list only if it holds one. Empty mappings, and items that come from a DCP, stay as they are. Throws if
/// two names collide.
[[nodiscard]] std::vector<Item> flattened_items(const Checkpoint& checkpoint);

/// Whether `dcp.save` would pass over `item`. Stored as a value, it would make `dcp.load` take the checkpoint for one
/// of torch 2.3, and ask for other names.
[[nodiscard]] bool is_empty_dict(const Item& item);

/// Notices for what DCP cannot record about the tensors and `items`: it knows only lists, dicts with text or integer
/// keys, and bare tensors.
[[nodiscard]] Diagnostics lost_structure(const Checkpoint& checkpoint, const std::vector<Item>& items);

}  // namespace shardwright::dcp
