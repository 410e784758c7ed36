#pragma once

#include <functional>
#include <string>
#include <vector>

#include "converters/containers/pickle/pickler.h"
#include "core/checkpoint/entry.h"

namespace shardwright::torch {

/// An entry with the keys under which it is to be pickled.
struct NestedEntry {
    KeyPath keys;
    const Tensor* tensor = nullptr;
    const Item* item = nullptr;

    [[nodiscard]] const Entry& entry() const { return tensor != nullptr ? static_cast<const Entry&>(*tensor) : *item; }
};

/// Pickles the containers that the keys describe, calling `write_leaf` for each entry in its place.
///
/// A container that the source had is made again with its class and attributes. A list with gaps gets None in them.
/// A module comes back whole if all of its state is there under its own names, and else as its state dict; the names
/// of those are returned.
std::vector<std::string> pickle_nested(pickle::Pickler& pickler, const std::vector<NestedEntry>& entries,
                                       const std::function<void(const NestedEntry&)>& write_leaf);

}  // namespace shardwright::torch
