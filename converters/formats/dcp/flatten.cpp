#include "converters/formats/dcp/flatten.h"

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::dcp {
namespace {

/// A Namespace has named members too, but it is no mapping to torch.
bool is_mapping(ValueRef value) {
    return value.plain().is(ValueKind::dict) &&
           (value.plain() == value || value.plain() != value.part(ObjectPart::state));
}

bool holds_mapping(ValueRef value) {
    if (is_mapping(value)) return true;
    for (std::size_t i = 0; value.is(ValueKind::list) && i < value.size(); ++i) {
        if (holds_mapping(value[i])) return true;
    }
    return false;
}

void add_flattened(const Item& item, std::vector<Item>& flat) {
    const Value value = item.load();
    if (!holds_mapping(value) || value.plain().size() == 0) {
        flat.push_back(item);
        return;
    }
    for (const Item& member : item.members(value)) add_flattened(member, flat);
}

bool has_plain_container(const Key& key) {
    return !key.container || key.container.is(ValueKind::list) ||
           (key.container.is(ValueKind::dict) || key.container.type_name() == "OrderedDict");
}

}  // namespace

bool is_empty_dict(const Item& item) {
    if (item.archive) return false;
    const Value value = item.load();
    return is_mapping(value) && value.plain().size() == 0;
}

std::vector<Item> flattened_items(const Checkpoint& checkpoint) {
    std::vector<Item> flat;
    for (const Item& item : checkpoint.items) {
        if (item.archive) {
            flat.push_back(item);
            continue;
        }
        in_context(fmt::format("'{}'", item.name), [&] {
            const Value value = item.load();
            WalkLimit(value).visit_all(value);
            add_flattened(item, flat);
        });
    }
    std::set<std::string> names;
    const auto claim = [&](const Entry& entry) {
        // By the keys and not by `name`, which a reader has made distinct: `dcp.load` derives the names anew.
        const std::string name = name_of(entry.keys());
        if (names.insert(name).second) return;
        throw Error(ErrorKind::unsupported, "two entries collide as '{}' in DCP's flat names. --rename one of them.",
                    name);
    };
    std::ranges::for_each(checkpoint.tensors, claim);
    std::ranges::for_each(flat, claim);
    return flat;
}

Diagnostics lost_structure(const Checkpoint& checkpoint, const std::vector<Item>& items) {
    std::vector<std::string> other_keys;
    std::vector<std::string> other_containers;
    std::vector<std::string> other_tensors;
    const auto inspect = [&](const Entry& entry) {
        const auto is_other_key = [](const Key& key) {
            return key.original && !key.original.is(ValueKind::text) && !key.original.is(ValueKind::integer);
        };
        if (std::ranges::any_of(entry.path, is_other_key)) other_keys.push_back(entry.name);
        if (!std::ranges::all_of(entry.path, has_plain_container)) other_containers.push_back(entry.name);
    };
    std::ranges::for_each(checkpoint.tensors, inspect);
    std::ranges::for_each(items, inspect);
    for (const Tensor& tensor : checkpoint.tensors) {
        if (tensor.origin && !tensor.origin.type_name().starts_with("_rebuild_tensor")) {
            other_tensors.push_back(tensor.name);
        }
    }

    Diagnostics notices;
    const auto notice = [&](const std::vector<std::string>& names, std::string_view what) {
        if (!names.empty()) notices.push_back(note("dcp-structure", "In DCP, {}: {}.", what, quote_some(names)));
    };
    notice(other_keys, "keys that are neither text nor integers become text, as with dcp.save");
    notice(
        other_containers,
        "the tuples, modules and other classes around entries become lists and dicts, and dcp.load must be given such");
    notice(other_tensors, "Parameters and NumPy arrays become bare tensors, without attributes");
    return notices;
}

}  // namespace shardwright::dcp
