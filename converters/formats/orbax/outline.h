#pragma once

#include <set>

#include "converters/formats/orbax/source_tree.h"

namespace shardwright::orbax {

/// The file that an entry goes to.
struct Destination {
    enum class Part : std::uint8_t {
        tree,
        json,
        tree_metadata,  ///< The custom metadata of a tree.
        record,         ///< A field of `_CHECKPOINT_METADATA`.
    };

    Part part;
    /// Of the item, which is "" if the target is the item itself, or of the field.
    std::string name;

    auto operator<=>(const Destination&) const = default;
};

/// Decides whether a checkpoint becomes a step or a lone item, and where each entry goes in that. Reading it again
/// gives every entry the name that it has now.
class Outline {
public:
    /// Without `wants_step`, it is a step only if the original is, and the names still start with those of items.
    Outline(const Checkpoint& checkpoint, const SourceTree& original, bool wants_step);

    [[nodiscard]] bool is_step() const { return is_step_; }

    /// Also gives the entry's keys from the root of that destination.
    [[nodiscard]] std::pair<Destination, KeyPath> place(const Entry& entry) const;

private:
    /// The entries that have the same first key.
    struct Root {
        bool has_tensors = false;
        bool has_bare_tensor = false;
        bool has_bare_value = false;
        /// Whether a value is there that makes the root something other than a dict with members.
        bool is_no_dict = false;
        /// Whether it is all of a tree that was one leaf in the original.
        bool is_lone_leaf = false;
        Destination::Part part = Destination::Part::tree;
    };

    void scan_shards(const Checkpoint& checkpoint);
    [[nodiscard]] bool can_be_step(const SourceTree& original) const;

    std::map<std::string, Root> roots_;
    /// The items, as they would be named, in which the key of a tree's custom metadata leads to tensors.
    std::set<std::string> taken_by_tensors_;
    bool is_step_ = false;
};

}  // namespace shardwright::orbax
