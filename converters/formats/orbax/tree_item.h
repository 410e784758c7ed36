#pragma once

#include "converters/formats/orbax/collector.h"
#include "core/storage/store.h"

namespace shardwright::orbax {

/// One item of what the user opened.
struct ItemPlace {
    /// The opened folder, which names the files.
    const Store& top;
    /// The item's own folder.
    const Store& folder;
    /// Of that folder in `top`. Empty if they are the same.
    std::string name;

    [[nodiscard]] std::string path_of(const std::string& file) const { return name.empty() ? file : name + "/" + file; }
    /// The keys that all of its entries start with.
    [[nodiscard]] KeyPath root() const { return name.empty() ? KeyPath() : KeyPath{{name}}; }

    /// Opens `file`, and lists it among the checkpoint's files.
    [[nodiscard]] SharedSource use(const std::string& file, Collector& collector) const {
        return collector.checkpoint().files.emplace_back(top.open(path_of(file)));
    }
};

/// Adds every leaf of a tree item, or the damage that it has. Throws if not even the leaves' names can be read.
void add_tree_item(const ItemPlace& item, Collector& collector);

}  // namespace shardwright::orbax
