#include "converters/containers/pickle/standard_types.h"

#include <algorithm>
#include <array>
#include <limits>

#include "converters/containers/numpy.h"
#include "core/tensor/element.h"

namespace shardwright::pickle {
namespace {

using Id = ValueGraph::Id;

/// The bytes whose values are the code points of `utf8`, if all are below 256.
std::optional<std::string> latin1_bytes(std::string_view utf8) {
    std::string bytes;
    for (std::size_t i = 0; i < utf8.size(); ++i) {
        const auto lead = static_cast<unsigned char>(utf8[i]);
        if (lead >= 0x80 && ((lead & 0xfe) != 0xc2 || i + 1 == utf8.size())) return std::nullopt;
        bytes += static_cast<char>(lead < 0x80 ? lead : (lead << 6) | (utf8[++i] & 0x3f));
    }
    return bytes;
}

bool has_kinds(ValueRef tuple, std::initializer_list<ValueKind> kinds) {
    std::size_t i = 0;
    return tuple.size() == kinds.size() &&
           std::ranges::all_of(kinds, [&](ValueKind kind) { return tuple[i++].is(kind); });
}

std::optional<Id> encoded_bytes(ValueGraph& graph, ValueRef arguments) {
    if (!has_kinds(arguments, {ValueKind::text, ValueKind::text}) || arguments[1].as_string() != "latin1") return {};
    const auto bytes = latin1_bytes(arguments[0].as_string());
    return bytes ? std::optional(graph.add_string(ValueKind::bytes, *bytes)) : std::nullopt;
}

std::optional<Id> builtin_value(ValueGraph& graph, std::string_view name, ValueRef arguments) {
    if ((name == "bytes" || name == "bytearray") &&
        (arguments.size() == 0 || has_kinds(arguments, {ValueKind::bytes}))) {
        const std::string content(arguments.size() == 0 ? "" : arguments[0].as_string());
        return graph.add_string(name == "bytes" ? ValueKind::bytes : ValueKind::byte_array, content);
    }
    if ((name == "set" || name == "frozenset") && has_kinds(arguments, {ValueKind::list})) {
        std::vector<Id> members(arguments[0].size());
        for (std::size_t i = 0; i < members.size(); ++i) members[i] = arguments[0][i].id();
        return graph.add_parent(name == "set" ? ValueKind::set : ValueKind::frozen_set, members);
    }
    if (name == "getattr" && has_kinds(arguments, {ValueKind::symbol, ValueKind::text})) {
        const std::string nested =
            std::string(arguments[0][1].as_string()) + "." + std::string(arguments[1].as_string());
        if (!is_symbol_name(nested)) return {};
        return graph.add_parent(ValueKind::symbol,
                                std::array{arguments[0][0].id(), graph.add_string(ValueKind::text, nested)});
    }
    return std::nullopt;
}

/// Python 2 passed an OrderedDict its entries as a list of pairs.
void take_pairs(ValueGraph& graph, Id object, Id entries) {
    const ValueRef arguments = graph.at(object).part(ObjectPart::arguments);
    if (!has_kinds(arguments, {ValueKind::list})) return;
    for (std::size_t i = 0; i < arguments[0].size(); ++i) {
        graph.extend(entries, std::array{arguments[0][i][0].id(), arguments[0][i][1].id()});
    }
    graph.set_part(object, ObjectPart::arguments, ValueGraph::empty_tuple_id);
}

Id numpy_number(ValueGraph& graph, ValueRef arguments) {
    if (!has_kinds(arguments, {ValueKind::object, ValueKind::bytes})) return ValueGraph::absent_id;
    const auto type = numpy::pickled_type(arguments[0]);
    const std::string_view bytes = arguments[1].as_string();
    if (!type || type->is_big_endian || std::ssize(bytes) != width_of(type->dtype)) return ValueGraph::absent_id;
    const Element number = element_at(type->dtype, reinterpret_cast<const std::byte*>(bytes.data()));
    if (const auto* real = std::get_if<double>(&number)) return graph.add_real(*real);
    if (const auto* integer = std::get_if<std::int64_t>(&number)) return graph.add_integer(*integer);
    if (const auto* truth = std::get_if<bool>(&number)) return *truth ? ValueGraph::true_id : ValueGraph::false_id;
    const auto* natural = std::get_if<std::uint64_t>(&number);
    if (natural == nullptr || *natural > std::numeric_limits<std::int64_t>::max()) return ValueGraph::absent_id;
    return graph.add_integer(static_cast<std::int64_t>(*natural));
}

}  // namespace

StandardType standard_type_of(ValueRef callable) {
    if (!callable.is(ValueKind::symbol)) return StandardType::other;
    const std::string_view module = callable.module_name();
    const std::string_view name = callable.type_name();
    if (name == "Namespace" || name == "SimpleNamespace") return StandardType::name_space;
    if (name.ends_with("UserDict")) return StandardType::user_dict;  // Or IterableUserDict.
    if (module == "torch" && name == "Size") return StandardType::torch_size;
    if (module == "_codecs" && name == "encode") return StandardType::encoded_bytes;
    if (module == "builtins" || module == "__builtin__") return StandardType::builtin;
    if (module == "collections" && name == "Counter") return StandardType::counter;
    if (module == "collections" && (name == "OrderedDict" || name == "defaultdict")) return StandardType::dict_subclass;
    return module.starts_with("numpy.") && name == "scalar" ? StandardType::numpy_scalar : StandardType::other;
}

Id recognize_call(ValueGraph& graph, Id object, StandardType type) {
    const ValueRef call = graph.at(object);
    const ValueRef arguments = call.part(ObjectPart::arguments);
    const auto stand_for_argument = [&](ValueKind kind) {
        if (arguments.size() != 1) return;
        if (const Id only = arguments[0].id(); graph.kind(only) == kind) graph.set_plain(object, only);
    };
    switch (type) {
        case StandardType::torch_size: stand_for_argument(ValueKind::tuple); break;
        case StandardType::counter: stand_for_argument(ValueKind::dict); break;
        case StandardType::encoded_bytes: return encoded_bytes(graph, arguments).value_or(object);
        // The name is copied, since the graph's strings move as it grows.
        case StandardType::builtin:
            return builtin_value(graph, std::string(call.type_name()), arguments).value_or(object);
        case StandardType::dict_subclass:
            take_pairs(graph, object, members_of_object(graph, object, ValueKind::dict));
            break;
        case StandardType::numpy_scalar: graph.set_plain(object, numpy_number(graph, arguments)); break;
        default: break;
    }
    return object;
}

void recognize_state(ValueGraph& graph, Id object, StandardType type) {
    const ValueRef value = graph.at(object);
    const ValueRef state = value.part(ObjectPart::state);
    if (type == StandardType::name_space && state.is(ValueKind::dict)) {
        graph.set_plain(object, state.id());
    } else if (type == StandardType::user_dict && state.find("data").is(ValueKind::dict)) {
        graph.set_plain(object, state.find("data").id());
    } else if (value.is_instance() && value.plain() == value.part(ObjectPart::arguments)) {
        graph.set_plain(object, ValueGraph::absent_id);  // It has state, so it was no named tuple after all.
    }
}

void recognize_instance(ValueGraph& graph, Id object) {
    const ValueRef value = graph.at(object);
    const ValueRef arguments = value.part(ObjectPart::arguments);
    if (arguments.size() > 1 && !value.part(ObjectPart::keywords)) graph.set_plain(object, arguments.id());
}

Id members_of_object(ValueGraph& graph, Id object, ValueKind kind) {
    const ObjectPart part = kind == ValueKind::dict ? ObjectPart::assigned : ObjectPart::appended;
    if (const ValueRef known = graph.at(object).part(part)) return known.id();
    const Id members = graph.add_parent(kind, {});
    graph.set_part(object, part, members);
    graph.set_plain(object, members);
    return members;
}

Id persistent_value(ValueGraph& graph, Id descriptor) {
    const ValueRef id = graph.at(descriptor);
    const bool names_a_class =
        id.is(ValueKind::tuple) && id.size() >= 2 && id[0].is(ValueKind::text) && id[0].as_string() == "module";
    return names_a_class ? id[1].id() : graph.add_parent(ValueKind::blob, std::array{descriptor});
}

}  // namespace shardwright::pickle
