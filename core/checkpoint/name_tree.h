#pragma once

#include <string>
#include <vector>

#include "core/checkpoint/listing.h"

namespace shardwright {

/// The names of a Listing as a tree, cut at the dots and in natural order. A chain of only children is one node.
/// It points into the Listing, which must outlive it.
struct NameNode {
    std::string label;
    const Tensor* tensor = nullptr;
    const NamedValue* value = nullptr;
    std::vector<NameNode> children;

    /// Totals of this node and all below it.
    std::int64_t bytes = 0;
    std::size_t tensor_count = 0;
    std::size_t value_count = 0;
    /// How many like siblings this node stands for after `fold_repeats`. The totals are those of all of them.
    std::size_t repeats = 1;
};

[[nodiscard]] NameNode make_name_tree(const Listing& listing);

/// Replaces each run of consecutively numbered siblings that are alike in names, dtypes, shapes, shard counts and
/// values with its first one, labelled as "{0..21}".
void fold_repeats(NameNode& node);

}  // namespace shardwright
