#pragma once

#include <string>
#include <vector>

#include "core/checkpoint/checkpoint.h"

namespace shardwright {

struct NamedValue {
    std::string name;
    Value value;
};

/// Reads `item` and flattens it into leaves, named as tensors are.
[[nodiscard]] std::vector<NamedValue> values_of(const Item& item);

/// A checkpoint with its values read: all that there is to show without touching a tensor's elements.
struct Listing {
    /// An item that could not be read is recorded as damage here.
    Checkpoint checkpoint;
    std::vector<NamedValue> values;
};

[[nodiscard]] Listing list(Checkpoint checkpoint);

}  // namespace shardwright
