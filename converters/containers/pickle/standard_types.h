#pragma once

#include "core/checkpoint/value_graph.h"

/// What the calls of Python's standard types mean. Protocol 2 has no opcodes for bytes, sets or nested classes, and no
/// protocol has one for an OrderedDict, so a pickle spells them as calls.
namespace shardwright::pickle {

enum class StandardType : std::uint8_t {
    other,
    torch_size,
    encoded_bytes,
    builtin,  ///< Any name of the module `builtins`.
    counter,
    dict_subclass,
    numpy_scalar,
    name_space,
    user_dict,
};

/// What the class or function `callable` is. It depends on its name alone.
[[nodiscard]] StandardType standard_type_of(ValueRef callable);

/// Whether recognising `type` takes time in proportion to its arguments or its state.
[[nodiscard]] inline bool goes_through_operands(StandardType type) {
    return type == StandardType::encoded_bytes || type == StandardType::builtin ||
           type == StandardType::dict_subclass || type == StandardType::user_dict;
}

/// Whether `name` could be that of a module or a class.
[[nodiscard]] inline bool is_symbol_name(std::string_view name) {
    return name.size() <= 1000 && name.find('\n') == std::string_view::npos;
}

/// The built-in value that the call `object` makes, or `object` itself, with its plain value set if it has one.
[[nodiscard]] ValueGraph::Id recognize_call(ValueGraph& graph, ValueGraph::Id object, StandardType type);

/// Takes a new instance with several arguments for a named tuple, which nothing else in a pickle tells. A subclass of
/// str, int or tuple has one argument.
void recognize_instance(ValueGraph& graph, ValueGraph::Id object);

/// Sets the plain value of `object` if its state is all there is to it, as for a Namespace.
void recognize_state(ValueGraph& graph, ValueGraph::Id object, StandardType type);

/// The list or dict that gathers what is appended or assigned to `object`. It is created if need be.
[[nodiscard]] ValueGraph::Id members_of_object(ValueGraph& graph, ValueGraph::Id object, ValueKind kind);

/// What a persistent id stands for: a blob, or the class in the ("module", class, ...) of torch's legacy format.
[[nodiscard]] ValueGraph::Id persistent_value(ValueGraph& graph, ValueGraph::Id descriptor);

}  // namespace shardwright::pickle
