#include "core/checkpoint/value_graph.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "core/base/error.h"

namespace shardwright {

ValueGraph::ValueGraph(std::shared_ptr<const std::string> backing) : backing_(std::move(backing)) {
    if (backing_) {
        // Untouched pages cost nothing, whereas growing would hold two copies at once.
        nodes_.reserve(backing_->size() / 8);
        children_.reserve(backing_->size() / 2);
    }
    for (const ValueKind kind :
         {ValueKind::absent, ValueKind::none, ValueKind::boolean, ValueKind::boolean, ValueKind::tuple}) {
        add(kind, 0, 0);
    }
}

ValueGraph::Id ValueGraph::add(ValueKind kind, std::size_t first, std::size_t second, bool flag) {
    if (nodes_.size() >= inline_integer || std::max(first, second) > std::numeric_limits<std::uint32_t>::max()) {
        throw Error(ErrorKind::unsupported, "it holds more than 2^31 values or 4 GiB of text");
    }
    nodes_.push_back({static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(second), kind, flag});
    return static_cast<Id>(nodes_.size() - 1);
}

ValueGraph::Id ValueGraph::add_integer(std::int64_t value) {
    const auto bits = static_cast<std::uint64_t>(value);
    if (bits < inline_integer) return inline_integer | static_cast<Id>(bits);
    return add(ValueKind::integer, bits & 0xffffffff, bits >> 32);
}

ValueGraph::Id ValueGraph::add_real(double value) {
    const auto bits = std::bit_cast<std::uint64_t>(value);
    return add(ValueKind::real, bits & 0xffffffff, bits >> 32);
}

ValueGraph::Id ValueGraph::add_string(ValueKind kind, std::string_view content) {
    const std::less_equal<> precedes;
    if (backing_ && precedes(backing_->data(), content.data()) &&
        precedes(content.data() + content.size(), backing_->data() + backing_->size())) {
        return add(kind, static_cast<std::size_t>(content.data() - backing_->data()), content.size());
    }
    const Id id = add(kind, strings_.size(), content.size(), true);
    strings_ += content;
    return id;
}

ValueGraph::Id ValueGraph::add_parent(ValueKind kind, std::span<const Id> children) {
    if (kind == ValueKind::tuple && children.empty()) return empty_tuple_id;
    const Id id = add(kind, children_.size(), children.size());
    children_.insert(children_.end(), children.begin(), children.end());
    return id;
}

ValueGraph::Id ValueGraph::add_object(Id callable, Id arguments, bool is_instance) {
    const Id id = add(ValueKind::object, children_.size(), absent_id, is_instance);
    const std::array<Id, object_parts> parts{callable, arguments};
    children_.insert(children_.end(), parts.begin(), parts.end());
    return id;
}

void ValueGraph::extend(Id container, std::span<const Id> children) {
    Node& node = nodes_[container];
    const std::size_t size = node.second + children.size();
    if (size > (node.flag ? std::bit_ceil(node.second) : node.second)) {
        // Most containers are filled once, and get exactly their size. One that grows again gets room to double.
        node.flag = node.second > 0;
        const std::size_t moved_to = children_.size();
        const std::size_t end = moved_to + (node.flag ? std::bit_ceil(size) : size);
        if (end > std::numeric_limits<std::uint32_t>::max()) throw Error(ErrorKind::unsupported, "too many values");
        children_.resize(end);
        std::copy_n(children_.data() + node.first, node.second, children_.data() + moved_to);
        node.first = static_cast<std::uint32_t>(moved_to);
    }
    std::ranges::copy(children, children_.data() + node.first + node.second);
    node.second = static_cast<std::uint32_t>(size);
}

void ValueGraph::set_part(Id object, ObjectPart part, Id value) {
    children_[nodes_[object].first + static_cast<std::size_t>(part)] = value;
}

std::int64_t ValueGraph::integer(Id id) const {
    return static_cast<std::int64_t>(id >= inline_integer ? id - inline_integer : bits(id));
}

double ValueGraph::real(Id id) const {
    return std::bit_cast<double>(bits(id));
}

std::string_view ValueGraph::string(Id id) const {
    const Node& node = nodes_[id];
    return {(node.flag ? strings_ : *backing_).data() + node.first, node.second};
}

std::span<const ValueGraph::Id> ValueGraph::children(Id id) const {
    const Node& node = nodes_[id];
    return {children_.data() + node.first, node.kind == ValueKind::object ? object_parts : node.second};
}

ByteRange ValueGraph::locate_blob(ValueRef descriptor) const {
    if (!locate_blob_) throw Error(ErrorKind::damaged, "it refers to data that its file cannot hold");
    return locate_blob_(descriptor);
}

}  // namespace shardwright
