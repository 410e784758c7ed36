#include "core/checkpoint/entry.h"

#include <array>

#include "core/base/error.h"
#include "core/checkpoint/value_graph.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright {

Key Key::of_member(ValueRef container, std::size_t index) {
    const bool is_mapping = container.plain().is(ValueKind::dict);
    return {member_name(container, index), !is_mapping, Value(container),
            is_mapping ? container.plain().key(index) : ValueRef()};
}

Key Key::of_integer(std::int64_t number) {
    const auto graph = std::make_shared<ValueGraph>();
    const std::array member{graph->add_integer(number), ValueGraph::none_id};
    return of_member(graph->at(graph->add_parent(ValueKind::dict, member)), 0);
}

void Entry::rename(std::string new_name) {
    if (new_name == name) return;
    name = std::move(new_name);
    if (path.empty()) return;

    // The keys that the name still starts and ends with stay. Whatever lies between them becomes one key, so the
    // nesting never gets deeper.
    std::string_view middle = name;
    std::size_t first = 0;
    for (; first + 1 < path.size() && middle.starts_with(path[first].text + "."); ++first) {
        middle.remove_prefix(path[first].text.size() + 1);
    }
    std::size_t last = path.size() - 1;
    for (; last > first && middle.ends_with("." + path[last].text); --last) {
        middle.remove_suffix(path[last].text.size() + 1);
    }
    if (middle != path[last].text) path[last] = {std::string(middle), false, path[first].container};
    path.erase(path.begin() + static_cast<std::ptrdiff_t>(first), path.begin() + static_cast<std::ptrdiff_t>(last));
}

std::vector<Item> Item::members(ValueRef value) const {
    std::vector<Item> found;
    for (std::size_t i = 0; i < value.plain().size(); ++i) {
        KeyPath longer = keys();
        longer.push_back(Key::of_member(value, i));
        std::string longer_name = name + "." + longer.back().text;
        found.push_back(make_item({std::move(longer_name), std::move(longer), position, role}, value.plain()[i]));
    }
    return found;
}

bool hides_tensors(const Item& item) {
    try {
        return item.is_foreign_tensor || !blobs_in(item.load()).empty();
    } catch (const Error&) {
        return false;
    }
}

Item make_item(Entry entry, ValueRef value) {
    return {std::move(entry), [held = Value(value)] { return held; }, {}};
}

std::string name_of(const KeyPath& path) {
    std::string name;
    for (const Key& key : path) {
        if (&key != path.data()) name += '.';
        name += key.text;
    }
    return name;
}

}  // namespace shardwright
