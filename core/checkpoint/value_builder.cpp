#include "core/checkpoint/value_builder.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright {

using Id = ValueBuilder::Id;

ValueBuilder::ValueBuilder()
    : graph_(std::make_shared<ValueGraph>()), blobs_(std::make_shared<std::unordered_map<Id, Value>>()) {
    graph_->set_blob_locator([blobs = blobs_](ValueRef descriptor) { return blobs->at(descriptor.id()).as_blob(); });
}

Id ValueBuilder::symbol(std::string_view module, std::string_view name) {
    return graph_->add_parent(ValueKind::symbol, std::array{text(module), text(name)});
}

Id ValueBuilder::dict(const std::vector<Member>& members) {
    std::vector<Id> children;
    children.reserve(2 * members.size());
    for (const auto& [name, value] : members) children.insert(children.end(), {text(name), value});
    return graph_->add_parent(ValueKind::dict, children);
}

Id ValueBuilder::dict_by_number(const std::vector<Id>& values) {
    std::vector<Id> children;
    children.reserve(2 * values.size());
    for (const Id value : values) children.insert(children.end(), {integer(std::ssize(children) / 2), value});
    return graph_->add_parent(ValueKind::dict, children);
}

Id ValueBuilder::name_space(const std::vector<Member>& members) {
    const Id state = dict(members);
    const Id object = graph_->add_object(symbol("argparse", "Namespace"), ValueGraph::empty_tuple_id, true);
    graph_->set_part(object, ObjectPart::state, state);
    graph_->set_plain(object, state);
    return object;
}

Id ValueBuilder::copy(ValueRef value) {
    if (value) originals_.emplace_back(value);
    return copy(value, 0);
}

Id ValueBuilder::edited(ValueRef mapping, const std::vector<Member>& changes) {
    const ValueRef members = mapping.plain();
    if (!members.is(ValueKind::dict)) throw Error(ErrorKind::damaged, "expected a dict, not {}", describe(mapping));

    // The new dict stands in as the copy of the old one, so the copy of whatever holds that one holds this.
    const Id replacement = graph_->add_parent(ValueKind::dict, {});
    copies_[members] = replacement;
    if (mapping != members) copies_.erase(mapping);

    std::vector<Id> children;
    for (std::size_t i = 0; i < members.size(); ++i) {
        const ValueRef key = members.key(i);
        const auto change =
            key.is(ValueKind::text) ? std::ranges::find(changes, key.as_string(), &Member::first) : changes.end();
        children.insert(children.end(), {copy(key, 1), change == changes.end() ? copy(members[i], 1) : change->second});
    }
    for (const auto& [name, value] : changes) {
        if (!members.find(name)) children.insert(children.end(), {text(name), value});
    }
    graph_->extend(replacement, children);
    return copy(mapping);
}

Id ValueBuilder::copy(ValueRef value, std::size_t depth) {
    if (const auto known = copies_.find(value); known != copies_.end()) return known->second;
    if (depth > max_nesting) throw Error(ErrorKind::unsupported, "it is nested more than {} deep", max_nesting);
    switch (value.kind()) {
        case ValueKind::absent: return ValueGraph::absent_id;
        case ValueKind::none: return none();
        case ValueKind::boolean: return boolean(value.as_boolean());
        case ValueKind::integer: return integer(value.as_integer());
        case ValueKind::real: return real(value.as_real());
        case ValueKind::big_integer:
        case ValueKind::text:
        case ValueKind::bytes:
        case ValueKind::byte_array: return copies_[value] = graph_->add_string(value.kind(), value.as_string());
        case ValueKind::object: return copy_object(value, depth + 1);
        default: return copy_container(value, depth + 1);
    }
}

Id ValueBuilder::copy_object(ValueRef object, std::size_t depth) {
    const Id id = graph_->add_object(ValueGraph::absent_id, ValueGraph::absent_id, object.is_instance());
    copies_[object] = id;
    for (const ObjectPart part : {ObjectPart::callable, ObjectPart::arguments, ObjectPart::keywords,
                                  ObjectPart::appended, ObjectPart::assigned, ObjectPart::state}) {
        graph_->set_part(id, part, copy(object.part(part), depth));
    }
    if (object.plain() != object) graph_->set_plain(id, copy(object.plain(), depth));
    return id;
}

Id ValueBuilder::copy_container(ValueRef container, std::size_t depth) {
    if (container.is(ValueKind::tuple) && container.size() == 0) return ValueGraph::empty_tuple_id;
    // It exists before its members do, since they may refer to it. A cycle cannot consist of tuples alone.
    const bool is_tuple = container.is(ValueKind::tuple);
    const Id id = is_tuple ? ValueGraph::absent_id : graph_->add_parent(container.kind(), {});
    if (!is_tuple) copies_[container] = id;

    std::vector<Id> children;
    for (std::size_t i = 0; i < container.size(); ++i) {
        if (container.is(ValueKind::dict)) children.push_back(copy(container.key(i), depth));
        children.push_back(copy(container[i], depth));
    }
    if (is_tuple) return copies_.try_emplace(container, graph_->add_parent(ValueKind::tuple, children)).first->second;
    graph_->extend(id, children);
    if (container.is(ValueKind::blob)) blobs_->emplace(children.front(), Value(container));
    return id;
}

}  // namespace shardwright
