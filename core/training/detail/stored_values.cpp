#include "core/training/detail/stored_values.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/value_builder.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::training::detail {
namespace {

Value read(const Item& item) {
    return in_entry(item.name, item.load);
}

ValueRef member_called(ValueRef value, std::string_view name, std::size_t depth = 0) {
    for (std::size_t i = 0; depth < max_nesting && value.has_members() && i < value.plain().size(); ++i) {
        const std::string key = member_name(value, i);
        if (name == key) return value.plain()[i];
        if (!name.starts_with(key + ".")) continue;
        if (const ValueRef found = member_called(value.plain()[i], name.substr(key.size() + 1), depth + 1)) {
            return found;
        }
    }
    return {};
}

struct Leaf {
    const Item* item;
    KeyPath keys;
};

/// The keys of `item` after the first `skipped` characters of its name.
KeyPath keys_after(const Item& item, std::size_t skipped) {
    KeyPath keys;
    for (Key& key : item.keys()) {
        const std::size_t length = key.text.size() + 1;
        if (skipped < length) {
            key.text.erase(0, skipped);
            keys.push_back(std::move(key));
        }
        skipped -= std::min(skipped, length);
    }
    return keys;
}

ValueBuilder::Id nest(ValueBuilder& builder, const std::vector<const Leaf*>& leaves, std::size_t depth) {
    std::vector<std::pair<std::string, std::vector<const Leaf*>>> groups;
    std::map<std::string, std::size_t> positions;
    bool is_list = true;
    for (const Leaf* leaf : leaves) {
        if (leaf->keys.size() == depth) return builder.copy(read(*leaf->item));
        const Key& key = leaf->keys[depth];
        const auto [position, is_new] = positions.try_emplace(key.text, groups.size());
        if (is_new) groups.emplace_back(key.text, std::vector<const Leaf*>());
        groups[position->second].second.push_back(leaf);
        is_list = is_list && key.is_index;
    }
    std::vector<ValueBuilder::Member> members;
    members.reserve(groups.size());
    for (const auto& [key, below] : groups) members.emplace_back(key, nest(builder, below, depth + 1));
    if (!is_list) return builder.dict(members);
    std::ranges::sort(members, natural_less, &ValueBuilder::Member::first);
    std::vector<ValueBuilder::Id> elements(members.size());
    std::ranges::transform(members, elements.begin(), &ValueBuilder::Member::second);
    return builder.list(elements);
}

}  // namespace

StoredValues::StoredValues(const std::vector<Item>& items) {
    for (const Item& item : items) items_[item.name] = &item;
}

Value StoredValues::find(const std::string& name) const {
    if (const auto item = items_.find(name); item != items_.end()) return read(*item->second);
    for (std::size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
        const auto item = items_.find(name.substr(0, dot));
        if (item == items_.end()) continue;
        const Value whole = read(*item->second);
        if (const ValueRef member = member_called(whole, std::string_view(name).substr(dot + 1))) return Value(member);
    }
    return assemble(name);
}

Value StoredValues::assemble(const std::string& name) const {
    const std::string prefix = name + ".";
    std::vector<Leaf> leaves;
    for (auto item = items_.lower_bound(prefix); item != items_.end() && item->first.starts_with(prefix); ++item) {
        leaves.push_back({item->second, keys_after(*item->second, prefix.size())});
    }
    if (leaves.empty()) return {};
    std::ranges::stable_sort(leaves, {}, [](const Leaf& leaf) { return leaf.item->position; });
    std::vector<const Leaf*> all(leaves.size());
    std::ranges::transform(leaves, all.begin(), [](const Leaf& leaf) { return &leaf; });
    ValueBuilder builder;
    const ValueBuilder::Id root = nest(builder, all, 0);
    return std::move(builder).finish(root);
}

}  // namespace shardwright::training::detail
