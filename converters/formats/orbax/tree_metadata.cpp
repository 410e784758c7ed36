#include "converters/formats/orbax/tree_metadata.h"

#include <algorithm>
#include <map>
#include <set>

#include "converters/containers/python_json.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/value_graph.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::orbax {
namespace {

constexpr std::int64_t index_key_type = 1;

std::optional<bool> flag(ValueRef json, std::string_view name) {
    return is_given(json.find(name)) ? std::optional(json.find(name).as_boolean()) : std::nullopt;
}

TreeLeaf leaf_of(ValueRef json) {
    const ValueRef keys = required_field(json, "key_metadata");
    const ValueRef about = required_field(json, "value_metadata");
    if (keys.size() > max_nesting) throw Error(ErrorKind::unsupported, "it is nested too deeply");
    TreeLeaf leaf{{},
                  std::string(required_field(about, "value_type").as_string()),
                  !flag(about, "skip_deserialize").value_or(false)};
    for (std::size_t i = 0; i < keys.size(); ++i) {
        leaf.path.push_back({std::string(required_field(keys[i], "key").as_string()),
                             required_field(keys[i], "key_type").as_integer() == index_key_type});
        const std::optional<std::int64_t> number = parse_integer(leaf.path.back().text);
        if (number && flag(keys[i], "is_integer").value_or(false)) leaf.path.back() = Key::of_integer(*number);
    }
    return leaf;
}

/// A save that is made in several parts still lists a node as empty after a later part has filled it.
void drop_filled_nodes(std::vector<TreeLeaf>& leaves) {
    std::set<std::vector<std::string>> paths;
    for (const TreeLeaf& leaf : leaves) paths.insert(texts_of(leaf.path));
    std::erase_if(leaves, [&](const TreeLeaf& leaf) {
        if (!leaf.empty_value()) return false;
        const std::vector<std::string> path = texts_of(leaf.path);
        const auto next = paths.upper_bound(path);
        return next != paths.end() && std::ranges::mismatch(path, *next).in1 == path.end();
    });
}

}  // namespace

Value TreeLeaf::empty_value() const {
    static const std::map<std::string_view, ValueKind> containers{{"Dict", ValueKind::dict},
                                                                  {"List", ValueKind::list},
                                                                  {"Tuple", ValueKind::tuple},
                                                                  {"NamedTuple", ValueKind::tuple}};
    if (is_stored_alone || (type != "None" && !containers.contains(type))) return {};
    const auto graph = std::make_shared<ValueGraph>();
    return Value(graph->at(type == "None" ? ValueGraph::none_id : graph->add_parent(containers.at(type), {})));
}

std::vector<std::string> texts_of(const KeyPath& path) {
    std::vector<std::string> texts;
    texts.reserve(path.size());
    for (const Key& key : path) texts.push_back(key.text);
    return texts;
}

TreeMetadata read_tree_metadata(const ByteSource& file) {
    const Value json = read_python_json(file);
    return in_context(file.label(), [&] {
        TreeMetadata metadata{{},
                              flag(json, "use_ocdbt"),
                              flag(json, "store_array_data_equal_to_fill_value").value_or(false),
                              Value(json.find("custom_metadata"))};
        const ValueRef tree = required_field(json, "tree_metadata");
        for (std::size_t i = 0; i < tree.size(); ++i) metadata.leaves.push_back(leaf_of(tree[i]));
        drop_filled_nodes(metadata.leaves);
        return metadata;
    });
}

}  // namespace shardwright::orbax
