#include "core/checkpoint/value.h"

#include <bit>

#include "core/base/error.h"
#include "core/checkpoint/value_graph.h"

namespace shardwright {
namespace {

/// Apart from `expect`, so that the check itself is small enough to be inlined.
[[noreturn, gnu::noinline]] void refuse(ValueRef found, std::string_view wanted) {
    throw Error(ErrorKind::damaged, "expected {}, but found {}", wanted, describe(found));
}

}  // namespace

Value::Value(ValueRef value) : ValueRef(value) {
    if (value.graph() != nullptr) owner_ = value.graph()->shared_from_this();
}

ValueKind ValueRef::kind() const {
    return graph_ != nullptr ? graph_->kind(id_) : ValueKind::absent;
}

void ValueRef::expect(bool is_right_kind, std::string_view wanted) const {
    if (!is_right_kind) refuse(*this, wanted);
}

bool ValueRef::as_boolean() const {
    expect(is(ValueKind::boolean), "True or False");
    return id_ == ValueGraph::true_id;
}

std::int64_t ValueRef::as_integer() const {
    expect(is(ValueKind::integer), "an integer");
    return graph_->integer(id_);
}

double ValueRef::as_real() const {
    expect(is(ValueKind::real), "a float");
    return std::bit_cast<double>(graph_->bits(id_));
}

std::string_view ValueRef::as_string() const {
    expect(is(ValueKind::text) || is(ValueKind::bytes) || is(ValueKind::byte_array) || is(ValueKind::big_integer),
           "a string");
    return graph_->string(id_);
}

ByteRange ValueRef::as_blob() const {
    expect(is(ValueKind::blob), "a storage");
    return graph_->locate_blob((*this)[0]);
}

std::size_t ValueRef::size() const {
    expect(kind() >= ValueKind::tuple && !is(ValueKind::object), "a container");
    return graph_->children(id_).size() / (is(ValueKind::dict) ? 2 : 1);
}

ValueRef ValueRef::operator[](std::size_t index) const {
    expect(index < size(), "a longer container");
    return {graph_, graph_->children(id_)[is(ValueKind::dict) ? 2 * index + 1 : index]};
}

ValueRef ValueRef::key(std::size_t index) const {
    expect(is(ValueKind::dict) && index < size(), "a dict");
    return {graph_, graph_->children(id_)[2 * index]};
}

ValueRef ValueRef::find(std::string_view name) const {
    if (!is(ValueKind::dict)) return {};
    const auto children = graph_->children(id_);
    for (std::size_t i = 0; i < children.size(); i += 2) {
        if (graph_->kind(children[i]) == ValueKind::text && graph_->string(children[i]) == name) {
            return {graph_, children[i + 1]};
        }
    }
    return {};
}

ValueRef ValueRef::part(ObjectPart part) const {
    expect(is(ValueKind::object), "an object");
    return {graph_, graph_->part(id_, part)};
}

bool ValueRef::is_instance() const {
    return is(ValueKind::object) && graph_->has_flag(id_);
}

ValueRef ValueRef::named_symbol() const {
    const ValueRef named = is(ValueKind::object) ? part(ObjectPart::callable) : *this;
    return named.is(ValueKind::symbol) ? named : ValueRef();
}

std::string_view ValueRef::type_name() const {
    const ValueRef symbol = named_symbol();
    const std::string_view name = symbol ? symbol[1].as_string() : "";
    return name.substr(name.rfind('.') + 1);
}

std::string_view ValueRef::module_name() const {
    const ValueRef symbol = named_symbol();
    return symbol ? symbol[0].as_string() : "";
}

ValueRef ValueRef::find_attribute(std::string_view name) const {
    if (!is(ValueKind::object)) return {};
    const ValueRef state = part(ObjectPart::state);
    if (!state.is(ValueKind::tuple) || state.size() != 2) return state.find(name);
    const ValueRef in_dict = state[0].find(name);
    return in_dict ? in_dict : state[1].find(name);  // The second holds a class's __slots__.
}

ValueRef ValueRef::attribute(std::string_view name) const {
    const ValueRef found = find_attribute(name);
    if (!found) throw Error(ErrorKind::damaged, "{} has no attribute '{}'", describe(*this), name);
    return found;
}

ValueRef ValueRef::plain() const {
    if (!is(ValueKind::object)) return *this;
    const ValueRef equivalent(graph_, graph_->plain(id_));
    return equivalent ? equivalent : *this;
}

bool ValueRef::has_members() const {
    const ValueKind kind = plain().kind();
    return kind == ValueKind::dict || kind == ValueKind::list || kind == ValueKind::tuple;
}

}  // namespace shardwright
