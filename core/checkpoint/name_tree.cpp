#include "core/checkpoint/name_tree.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright {
namespace {

struct Leaf {
    std::vector<std::string_view> keys;
    const Tensor* tensor;
    const NamedValue* value;
};

Leaf make_leaf(std::string_view name, const Tensor* tensor, const NamedValue* value) {
    std::vector<std::string_view> keys = split(name, '.');
    if (keys.size() > max_nesting) {
        keys[max_nesting - 1] = {keys[max_nesting - 1].begin(), name.end()};
        keys.resize(max_nesting);
    }
    return {std::move(keys), tensor, value};
}

void absorb_only_child(NameNode& node) {
    if (node.children.size() != 1) return;
    NameNode child = std::move(node.children.front());
    child.label = node.label + "." + child.label;
    node = std::move(child);
}

void add_totals(NameNode& to, const NameNode& from) {
    to.bytes += from.bytes;
    to.tensor_count += from.tensor_count;
    to.value_count += from.value_count;
}

/// `leaves` are sorted, and agree in their first `depth` keys. A name that is also a prefix of others becomes a sibling
/// of their group.
void add_children(NameNode& parent, std::span<const Leaf> leaves, std::size_t depth) {
    while (!leaves.empty()) {
        const Leaf& first = leaves.front();
        NameNode child;
        child.label = first.keys[depth];
        std::size_t taken = 1;
        if (first.keys.size() == depth + 1) {
            child.tensor = first.tensor;
            child.value = first.value;
            child.bytes = first.tensor != nullptr ? first.tensor->byte_count() : 0;
            (first.tensor != nullptr ? child.tensor_count : child.value_count) = 1;
        } else {
            while (taken < leaves.size() && leaves[taken].keys[depth] == first.keys[depth]) ++taken;
            add_children(child, leaves.first(taken), depth + 1);
            absorb_only_child(child);
        }
        add_totals(parent, child);
        parent.children.push_back(std::move(child));
        leaves = leaves.subspan(taken);
    }
}

bool has_like_content(const NameNode& a, const NameNode& b) {
    if (a.tensor_count != b.tensor_count || a.value_count != b.value_count || a.children.size() != b.children.size()) {
        return false;
    }
    if (a.tensor != nullptr) {
        return a.tensor->dtype == b.tensor->dtype && a.tensor->shape == b.tensor->shape &&
               a.tensor->source->shards().size() == b.tensor->source->shards().size();
    }
    if (a.value != nullptr && b.value != nullptr) return describe(a.value->value) == describe(b.value->value);
    if (a.value != nullptr || b.value != nullptr) return false;
    return std::ranges::equal(a.children, b.children, [](const NameNode& x, const NameNode& y) {
        return x.label == y.label && has_like_content(x, y);
    });
}

/// A label such as "12" or "12.weight" as its number and the rest.
std::pair<std::optional<std::int64_t>, std::string> numbered(const NameNode& node) {
    const std::size_t dot = std::min(node.label.find('.'), node.label.size());
    return {parse_integer(std::string_view(node.label).substr(0, dot)), node.label.substr(dot)};
}

/// Adds `other`, which is alike, to the totals of `node` and of all below it.
void merge(NameNode& node, const NameNode& other) {
    add_totals(node, other);
    node.repeats += other.repeats;
    for (std::size_t i = 0; i < node.children.size(); ++i) merge(node.children[i], other.children[i]);
}

/// Values that are named "key/shard_…" are pieces of one object, one for each layer or rank. They become a single node.
void fold_pieces(std::vector<NameNode>& siblings) {
    std::vector<NameNode> folded;
    for (NameNode& node : siblings) {
        const std::size_t slash = node.label.find("/shard_");
        if (node.tensor_count > 0 || slash == std::string::npos) {
            folded.push_back(std::move(node));
            continue;
        }
        const std::string label = node.label.substr(0, slash) + "/…";
        if (folded.empty() || folded.back().label != label) folded.emplace_back().label = label;
        add_totals(folded.back(), node);
    }
    siblings = std::move(folded);
}

}  // namespace

NameNode make_name_tree(const Listing& listing) {
    std::vector<Leaf> leaves;
    leaves.reserve(listing.checkpoint.tensors.size() + listing.values.size());
    for (const Tensor& tensor : listing.checkpoint.tensors) leaves.push_back(make_leaf(tensor.name, &tensor, nullptr));
    for (const NamedValue& value : listing.values) leaves.push_back(make_leaf(value.name, nullptr, &value));
    std::ranges::sort(leaves, [](const Leaf& a, const Leaf& b) {
        const auto [left, right] = std::ranges::mismatch(a.keys, b.keys);
        if (left == a.keys.end() || right == b.keys.end()) return right != b.keys.end();
        return natural_less(*left, *right);
    });
    NameNode root;
    add_children(root, leaves, 0);
    return root;
}

void fold_repeats(NameNode& node) {
    fold_pieces(node.children);
    std::vector<NameNode> folded;
    std::span<NameNode> rest = node.children;
    for (NameNode& child : rest) fold_repeats(child);
    while (!rest.empty()) {
        const auto [number, tail] = numbered(rest.front());
        std::size_t run = 1;
        for (; number && run < rest.size(); ++run) {
            const auto [next_number, next_tail] = numbered(rest[run]);
            const bool follows = next_number && *next_number > *number &&
                                 *next_number - 1 == *number + static_cast<std::int64_t>(run - 1);
            if (!follows || next_tail != tail || !has_like_content(rest.front(), rest[run])) break;
        }
        NameNode first = std::move(rest.front());
        for (const NameNode& other : rest.subspan(1, run - 1)) merge(first, other);
        if (number && run > 1) {
            first.label = fmt::format("{{{}..{}}}{}", *number, *number + static_cast<std::int64_t>(run - 1), tail);
        }
        folded.push_back(std::move(first));
        rest = rest.subspan(run);
    }
    node.children = std::move(folded);
    if (node.label.empty()) return;
    const std::size_t repeats = node.repeats;
    absorb_only_child(node);
    node.repeats *= repeats;
}

}  // namespace shardwright
