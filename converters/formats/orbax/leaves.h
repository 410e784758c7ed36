#pragma once

#include <optional>
#include <span>

#include "core/checkpoint/entry.h"

namespace shardwright::orbax {

/// An entry in its place in a tree or a JSON document that is to be written.
struct Leaf {
    const Entry* entry;
    /// From the root of that tree or document.
    KeyPath keys;
    /// Either its place among the checkpoint's tensors, or its value.
    std::optional<std::size_t> tensor;
    Value value;
};

/// Orders `leaves` depth first, as Orbax needs them. A list with gaps becomes a dict with its indices as keys, so that
/// no name changes. Throws if one key would be both a leaf and a container.
void arrange(std::span<Leaf> leaves);

/// The document that arranged leaves make up. Their values must pass `is_json`.
[[nodiscard]] std::string json_of(std::span<const Leaf> leaves);

}  // namespace shardwright::orbax
