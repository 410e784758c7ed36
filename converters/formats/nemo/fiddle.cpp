#include "converters/formats/nemo/fiddle.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>

namespace shardwright::nemo {
namespace {

using Node = nlohmann::ordered_json;

Node pyref(const std::string& path) {
    const std::size_t dot = path.rfind('.');
    return {{"type", "pyref"}, {"module", path.substr(0, dot)}, {"name", path.substr(dot + 1)}};
}

Node leaf(const Json& value) {
    if (value.contains("_target_")) return pyref(value["_target_"].get<std::string>());
    return {{"type", "leaf"}, {"value", value}};
}

std::string attribute(const std::string& name) {
    return fmt::format("Attr(name='{}')", name);
}

Node container(const std::string& type, Node items, Node metadata) {
    return {{"type", pyref(type)}, {"items", std::move(items)}, {"metadata", std::move(metadata)}};
}

void append_element(Node& tuple, const Json& element) {
    tuple["items"].push_back(Node::array({fmt::format("Index(index={})", tuple["items"].size()), Node(element)}));
}

/// Adds the call and those among its arguments to `objects`, and returns the reference to it.
Node add_call(Node& objects, const Json& call, const std::string& path) {
    const Node empty_tuple = container("builtins.tuple", Node::array(), nullptr);
    Node names = empty_tuple;
    Node arguments = Node::array();
    for (const auto& [name, value] : call.items()) {
        if (name == "_target_" || name == "_partial_") continue;
        const bool is_call = value.contains("_target_") && !value.contains("_call_");
        append_element(names, name);
        Node argument = is_call ? add_call(objects, value, fmt::format("{}.{}", path, name)) : leaf(value);
        // Megatron takes its hash, and a list has none.
        if (name == "window_size" && value.is_array()) {
            argument = empty_tuple;
            for (const Json& element : value) append_element(argument, element);
        }
        arguments.push_back(Node::array({attribute(name), std::move(argument)}));
    }
    const Node no_tags = container("builtins.dict", Node::array(), empty_tuple);
    const std::string signature = "fiddle._src.config.BuildableTraverserMetadata";
    const Node fields = Node::array({Node::array({attribute("fn_or_cls"), pyref(call["_target_"].get<std::string>())}),
                                     Node::array({attribute("argument_names"), names}),
                                     Node::array({attribute("argument_tags"), no_tags}),
                                     Node::array({attribute("argument_history"), no_tags})});
    const char* type = call.contains("_partial_") ? "fiddle._src.partial.Partial" : "fiddle._src.config.Config";
    Node object = container(type, std::move(arguments), container(signature, fields, pyref(signature)));
    object["paths"] = Node::array({path});
    const std::string key = fmt::format("config_{}", objects.size() + 1);
    objects[key] = std::move(object);
    return {{"type", "ref"}, {"key", key}};
}

/// The value of `name` among the items of `object`, or null.
Node* item_of(Node* object, const std::string& name) {
    if (object == nullptr || !object->contains("items")) return nullptr;
    const std::string wanted = attribute(name);
    for (Node& item : (*object)["items"]) {
        if (item.is_array() && item.size() == 2 && item[0] == wanted) return &item[1];
    }
    return nullptr;
}

/// What `node` refers to, or `node` itself.
Node* resolved(Node& objects, Node* node) {
    if (node == nullptr || !node->contains("key") || !(*node)["key"].is_string()) return node;
    const auto found = objects.find((*node)["key"].get<std::string>());
    return found == objects.end() ? nullptr : &*found;
}

}  // namespace

nlohmann::ordered_json fiddle_graph(const Json& root) {
    Node objects = Node::object();
    Node reference = add_call(objects, root, "<root>");
    Node counts = Node::object();
    for (const auto& object : objects.items()) counts[object.key()] = 1;
    return {{"root", std::move(reference)},
            {"objects", std::move(objects)},
            {"refcounts", std::move(counts)},
            {"version", "0.0.1"}};
}

std::vector<FiddleCall> FiddleCall::all_in(nlohmann::ordered_json& graph) {
    std::vector<FiddleCall> calls;
    if (!graph.contains("objects") || !graph["objects"].is_object()) return calls;
    for (Node& object : graph["objects"]) {
        if (object.contains("items") && object["items"].is_array()) calls.push_back({graph["objects"], object});
    }
    return calls;
}

bool FiddleCall::is_at(const std::string& path) const {
    const auto paths = call_->find("paths");
    return paths != call_->end() && std::find(paths->begin(), paths->end(), Node(path)) != paths->end();
}

nlohmann::ordered_json* FiddleCall::find(const std::string& argument) const {
    return item_of(call_, argument);
}

bool FiddleCall::is_set(const std::string& argument) const {
    const Node* value = find(argument);
    return value != nullptr && !(value->contains("value") && (*value)["value"].is_null());
}

void FiddleCall::set(const std::string& argument, const Json& value) {
    Node made = leaf(value);
    if (Node* known = find(argument)) {
        if (made.contains("value") && known->contains("paths")) made["paths"] = (*known)["paths"];
        *known = std::move(made);
        return;
    }
    // The names in the metadata are what counts, by their order.
    Node* metadata = call_->contains("metadata") ? resolved(*objects_, &(*call_)["metadata"]) : nullptr;
    Node* names = resolved(*objects_, item_of(metadata, "argument_names"));
    if (names != nullptr && names->contains("items") && (*names)["items"].is_array()) append_element(*names, argument);
    (*call_)["items"].push_back(Node::array({attribute(argument), std::move(made)}));
}

}  // namespace shardwright::nemo
