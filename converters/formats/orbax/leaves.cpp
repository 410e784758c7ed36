#include "converters/formats/orbax/leaves.h"

#include <algorithm>
#include <unordered_map>

#include "converters/formats/plain_entries.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::orbax {
namespace {

/// The runs of leaves that have the same key at `depth`.
template <typename Leaves>
std::vector<Leaves> members_of(Leaves leaves, std::size_t depth) {
    std::vector<Leaves> members;
    while (!leaves.empty()) {
        const auto is_same = [&](const Leaf& leaf) { return leaf.keys[depth].text == leaves[0].keys[depth].text; };
        members.push_back(leaves.first(std::ranges::find_if_not(leaves, is_same) - leaves.begin()));
        leaves = leaves.subspan(members.back().size());
    }
    return members;
}

void arrange_below(std::span<Leaf> leaves, std::size_t depth) {
    const auto ended = std::ranges::find(leaves, depth, [](const Leaf& leaf) { return leaf.keys.size(); });
    if (ended != leaves.end()) {
        if (leaves.size() == 1) return;
        throw Error(ErrorKind::unsupported,
                    "'{}' and '{}' collide: one key would be both a leaf and a container. --rename one of them.",
                    ended->entry->name, leaves[ended == leaves.begin() ? 1 : 0].entry->name);
    }
    std::unordered_map<std::string, std::size_t> places;
    for (const Leaf& leaf : leaves) places.try_emplace(leaf.keys[depth].text, places.size());
    bool is_list = std::ranges::all_of(leaves, [&](const Leaf& leaf) { return leaf.keys[depth].is_index; });
    for (std::size_t i = 0; is_list && i < places.size(); ++i) is_list = places.contains(std::to_string(i));
    for (std::size_t i = 0; is_list && i < places.size(); ++i) places[std::to_string(i)] = i;
    for (Leaf& leaf : leaves) leaf.keys[depth].is_index = is_list;

    const auto place_of = [&](const Leaf& leaf) { return places.at(leaf.keys[depth].text); };
    if (!std::ranges::is_sorted(leaves, {}, place_of)) std::ranges::stable_sort(leaves, {}, place_of);
    for (const std::span<Leaf> member : members_of(leaves, depth)) arrange_below(member, depth + 1);
}

std::string json_below(std::span<const Leaf> leaves, std::size_t depth) {
    if (leaves.front().keys.size() == depth) return python_json_of(leaves.front().value);
    const bool is_list = leaves.front().keys[depth].is_index;
    std::vector<std::string> texts;
    for (const std::span<const Leaf> member : members_of(leaves, depth)) {
        const std::string key = is_list ? "" : json_string(member.front().keys[depth].text) + ": ";
        texts.push_back(key + json_below(member, depth + 1));
    }
    return is_list ? "[" + join(texts, ", ") + "]" : "{" + join(texts, ", ") + "}";
}

}  // namespace

void arrange(std::span<Leaf> leaves) {
    for (const Leaf& leaf : leaves) {
        if (leaf.keys.size() <= max_nesting) continue;
        throw Error(ErrorKind::unsupported, "'{:.80}…' would be nested {} deep, and the limit is {}. --rename it.",
                    leaf.entry->name, leaf.keys.size(), max_nesting);
    }
    std::ranges::stable_sort(leaves, {}, [](const Leaf& leaf) { return leaf.entry->position; });
    arrange_below(leaves, 0);
}

std::string json_of(std::span<const Leaf> leaves) {
    return leaves.empty() ? "{}" : json_below(leaves, 0);
}

}  // namespace shardwright::orbax
