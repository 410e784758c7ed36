#pragma once

#include <optional>

#include "core/checkpoint/entry.h"

namespace shardwright::orbax {

struct TreeLeaf {
    KeyPath path;
    /// "jax.Array", "scalar", "string", "None" and so on.
    std::string type;
    /// False for an empty node, and for a leaf in the msgpack file.
    bool is_stored_alone = true;

    /// None, or a container with no members, if that is what the type says. Otherwise absent.
    [[nodiscard]] Value empty_value() const;
};

/// What an item's `_METADATA` file says.
struct TreeMetadata {
    std::vector<TreeLeaf> leaves;
    /// Old releases do not say.
    std::optional<bool> uses_ocdbt;
    bool stores_every_chunk = false;
    Value custom_metadata;
};

[[nodiscard]] TreeMetadata read_tree_metadata(const ByteSource& file);

/// The keys' texts. Unlike a name, they tell {'a.b': x} from {'a': {'b': x}}.
[[nodiscard]] std::vector<std::string> texts_of(const KeyPath& path);

}  // namespace shardwright::orbax
