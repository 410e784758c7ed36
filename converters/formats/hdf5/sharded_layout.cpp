#include "converters/formats/hdf5/sharded_layout.h"

#include <algorithm>
#include <array>

#include "converters/containers/python_json.h"
#include "converters/formats/plain_entries.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/value_builder.h"
#include "core/checkpoint/value_walk.h"
#include "core/layout/mesh.h"

namespace shardwright::hdf5 {
namespace {

constexpr std::size_t max_string_bytes = 64 * mebibyte;

std::string key_text(const Key& key) {
    if (key.original.is(ValueKind::integer)) return fmt::format(R"({{"int": {}}})", key.original.as_integer());
    const std::optional<std::int64_t> index = key.is_index ? parse_integer(key.text) : std::nullopt;
    if (!index) return json_string(key.text);
    return key.container.plain().is(ValueKind::tuple) ? fmt::format(R"({{"tuple": {}}})", *index) : key.text;
}

Key key_from(ValueRef json) {
    if (json.is(ValueKind::text)) return {std::string(json.as_string())};
    if (json.is(ValueKind::integer)) return {describe(json), true};
    if (const ValueRef index = json.find("tuple")) {
        const auto graph = std::make_shared<ValueGraph>();
        return {std::to_string(index.as_integer()), true, Value(graph->at(ValueGraph::empty_tuple_id))};
    }
    return Key::of_integer(required_field(json, "int").as_integer());
}

/// JSON would lose the tuples and the keys that are not text further down.
bool has_only_scalars(ValueRef sequence) {
    for (std::size_t i = 0; i < sequence.size(); ++i) {
        if (sequence[i].has_members() || !is_json(sequence[i])) return false;
    }
    return true;
}

Value string_value(ValueKind kind, std::string_view content) {
    const auto graph = std::make_shared<ValueGraph>();
    return Value(graph->at(graph->add_string(kind, content)));
}

Value tuple_of(ValueRef list) {
    const auto graph = std::make_shared<ValueGraph>();
    std::vector<ValueGraph::Id> elements(list.size());
    for (std::size_t i = 0; i < elements.size(); ++i) {
        const ValueRef element = list[i];
        switch (element.kind()) {
            case ValueKind::none: elements[i] = ValueGraph::none_id; break;
            case ValueKind::boolean: elements[i] = ValueBuilder::boolean(element.as_boolean()); break;
            case ValueKind::integer: elements[i] = graph->add_integer(element.as_integer()); break;
            case ValueKind::real: elements[i] = graph->add_real(element.as_real()); break;
            default: elements[i] = graph->add_string(element.kind(), element.as_string());
        }
    }
    return Value(graph->at(graph->add_parent(ValueKind::tuple, elements)));
}

}  // namespace

std::string rank_file_name(int rank) {
    return fmt::format("rank-{:05}.h5", rank);
}

int rank_in(std::string_view name) {
    constexpr std::string_view prefix = "rank-";
    constexpr std::string_view suffix = ".h5";
    if (!name.starts_with(prefix) || !name.ends_with(suffix)) return unknown_rank;
    const auto rank = parse_integer(name.substr(prefix.size(), name.size() - prefix.size() - suffix.size()));
    return rank && *rank >= 0 && *rank < Mesh::max_ranks ? static_cast<int>(*rank) : unknown_rank;
}

std::string keys_text(const KeyPath& path) {
    std::vector<std::string> texts(path.size());
    std::ranges::transform(path, texts.begin(), key_text);
    return "[" + join(texts, ", ") + "]";
}

KeyPath parse_keys(std::string_view text) {
    const Value json = parse_python_json(text, "its attribute keys");
    if (!json.is(ValueKind::list) || json.size() > max_nesting) {
        throw Error(ErrorKind::damaged, "its attribute keys is {}, not a list of keys", describe(json));
    }
    KeyPath path(json.size());
    for (std::size_t i = 0; i < path.size(); ++i) path[i] = key_from(json[i]);
    return path;
}

std::string_view value_type_of(ValueRef given) {
    const ValueRef value = given.plain();
    const auto if_short = [&](std::string_view type) {
        return value.as_string().size() <= max_string_bytes ? type : "";
    };
    switch (value.kind()) {
        case ValueKind::none: return "None";
        case ValueKind::boolean: return "bool";
        case ValueKind::integer:
        case ValueKind::big_integer: return is_json(value) ? "int" : "";
        case ValueKind::real: return "float";
        case ValueKind::text: return if_short("str");
        case ValueKind::bytes: return if_short("bytes");
        case ValueKind::byte_array: return if_short("bytearray");
        case ValueKind::list: return has_only_scalars(value) ? "list" : "";
        case ValueKind::tuple: return has_only_scalars(value) ? "tuple" : "";
        case ValueKind::dict: return value.size() == 0 ? "dict" : "";
        default: return "";
    }
}

Value value_from(std::string_view value_type, ValueRef stored) {
    const auto as_json = [&] { return parse_python_json(stored.as_string(), "its JSON"); };
    Value value(stored);
    if (value_type == "bool") {
        value = parse_python_json(stored.as_integer() != 0 ? "true" : "false", "");
    } else if (value_type == "str" || value_type == "bytearray") {
        value = string_value(value_type == "str" ? ValueKind::text : ValueKind::byte_array, stored.as_string());
    } else if (value_type == "tuple") {
        value = tuple_of(as_json());
    } else if (stored.is(ValueKind::text)) {
        value = as_json();
    }
    if (!value_type.empty() && value_type_of(value) == value_type) return value;
    throw Error(ErrorKind::damaged, "its value_type is '{}', but it holds {}", printable(value_type), describe(stored));
}

}  // namespace shardwright::hdf5
