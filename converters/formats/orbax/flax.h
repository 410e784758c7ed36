#pragma once

#include "converters/formats/orbax/collector.h"
#include "core/checkpoint/format.h"

/// Trees in one msgpack file, as Flax writes them and old Orbax did.
namespace shardwright::orbax {

struct PackedLeaf {
    KeyPath path;
    Value value;
};

/// The leaves of the tree in `file`, in its order. Arrays are not read.
[[nodiscard]] std::vector<PackedLeaf> packed_leaves(const SharedSource& file);

/// The name of the zarr array that `leaf` stands for, if it is only a placeholder.
[[nodiscard]] std::optional<std::string> placeholder_name(ValueRef leaf);

/// Adds a leaf that is no placeholder. An array stays where it is in the file.
void add_packed_leaf(Collector& collector, const KeyPath& path, ValueRef leaf, const Sharding* sharding = nullptr);

/// Whether `location` is a Flax file, or a model folder or index of such files.
[[nodiscard]] bool detect_flax_files(const Location& location);
[[nodiscard]] Checkpoint open_flax_files(const Location& location);

}  // namespace shardwright::orbax
