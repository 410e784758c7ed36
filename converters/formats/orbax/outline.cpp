#include "converters/formats/orbax/outline.h"

#include <algorithm>

#include "core/base/error.h"

namespace shardwright::orbax {
namespace {

using Part = Destination::Part;

/// Keys that spell the entry's name, which a reader may have changed to make it distinct.
KeyPath keys_of(const Entry& entry) {
    Entry spelled{name_of(entry.keys()), entry.keys()};
    spelled.rename(entry.name);
    return std::move(spelled.path);
}

bool is_item_name(const std::string& name) {
    return !name.empty() && !name.starts_with('.') && name.find('/') == std::string::npos && !is_bookkeeping(name) &&
           !is_temporary_name(name);
}

}  // namespace

Outline::Outline(const Checkpoint& checkpoint, const SourceTree& original, bool wants_step) {
    scan_shards(checkpoint);
    for (auto& [name, root] : roots_) {
        root.is_lone_leaf = original.is_lone_leaf(name) && (root.has_bare_tensor || root.has_bare_value);
    }
    is_step_ = wants_step || can_be_step(original);
    const bool is_all_json = original.find("", ItemKind::json) != nullptr && checkpoint.tensors.empty();
    for (auto& [name, root] : roots_) {
        // Beside other keys of a lone item, it needs a key too.
        const auto is_in_tree = [&](const auto& other) { return !original.has_record_field(other.first); };
        if (root.is_lone_leaf && !is_step_) root.is_lone_leaf = std::ranges::count_if(roots_, is_in_tree) == 1;
        if (root.has_tensors || root.is_lone_leaf) continue;
        // In a lone item that Orbax saved, this may be a key of the tree like any other.
        const bool is_custom = name == custom_metadata_key && (is_step_ || !original.exists());
        if ((is_custom || original.has_record_field(name)) && !root.is_no_dict && roots_.size() > 1) {
            root.part = Part::record;
        } else if (is_step_ ? root.has_bare_value || original.find(name, ItemKind::tree) == nullptr : is_all_json) {
            root.part = Part::json;
        }
    }
}

void Outline::scan_shards(const Checkpoint& checkpoint) {
    for (const Tensor& tensor : checkpoint.tensors) {
        const KeyPath keys = keys_of(tensor);
        Root& root = roots_[keys.front().text];
        root.has_tensors = true;
        if (keys.front().text == custom_tree_metadata_key) taken_by_tensors_.emplace();
        if (keys.size() > 1 && keys[1].text == custom_tree_metadata_key) taken_by_tensors_.insert(keys.front().text);
        root.has_bare_tensor = root.has_bare_tensor || keys.size() == 1;
    }
    for (const Item& item : checkpoint.items) {
        const KeyPath keys = keys_of(item);
        Root& root = roots_[keys.front().text];
        if (keys.size() > 1) {
            root.is_no_dict = root.is_no_dict || keys[1].is_index;
            continue;
        }
        const Value value = in_context(fmt::format("'{}'", item.name), item.load);
        root.has_bare_value = true;
        root.is_no_dict = root.is_no_dict || !value.plain().is(ValueKind::dict) || value.plain().size() == 0;
    }
}

/// An item may have been renamed. If its name was stripped, there are mostly more first keys than there were items.
bool Outline::can_be_step(const SourceTree& original) const {
    std::size_t trees = 0;
    for (const auto& [name, root] : roots_) {
        if ((root.has_bare_tensor && !root.is_lone_leaf) || !is_item_name(name)) return false;
        if (root.has_tensors) ++trees;
    }
    return original.is_step() && trees <= original.tree_count();
}

std::pair<Destination, KeyPath> Outline::place(const Entry& entry) const {
    KeyPath keys = keys_of(entry);
    const Root& root = roots_.at(keys.front().text);
    Destination destination{root.part, ""};
    if (is_step_ || root.part == Part::record) {
        destination.name = keys.front().text;
        keys.erase(keys.begin());
    } else if (root.is_lone_leaf) {
        keys.clear();
    }
    if (root.part == Part::tree && !keys.empty() && keys.front().text == custom_tree_metadata_key &&
        !taken_by_tensors_.contains(destination.name)) {
        destination.part = Part::tree_metadata;
        keys.erase(keys.begin());
    }
    return {std::move(destination), std::move(keys)};
}

}  // namespace shardwright::orbax
