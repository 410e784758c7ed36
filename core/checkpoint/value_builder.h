#pragma once

#include <unordered_map>
#include <variant>

#include "core/checkpoint/value_graph.h"

namespace shardwright {

/// Makes new values, of plain data and of copies of others. A copy keeps its sharing, its cycles, its storages and the
/// classes that we do not know, so it pickles as the original does.
class ValueBuilder {
public:
    using Id = ValueGraph::Id;
    using Member = std::pair<std::string, Id>;

    ValueBuilder();

    [[nodiscard]] static Id none() { return ValueGraph::none_id; }
    [[nodiscard]] static Id boolean(bool value) { return value ? ValueGraph::true_id : ValueGraph::false_id; }
    [[nodiscard]] Id integer(std::int64_t value) { return graph_->add_integer(value); }
    [[nodiscard]] Id real(double value) { return graph_->add_real(value); }
    [[nodiscard]] Id text(std::string_view value) { return graph_->add_string(ValueKind::text, value); }
    [[nodiscard]] Id list(const std::vector<Id>& elements) { return graph_->add_parent(ValueKind::list, elements); }
    [[nodiscard]] Id symbol(std::string_view module, std::string_view name);
    [[nodiscard]] Id dict(const std::vector<Member>& members);
    /// With the integer keys 0, 1 and so on.
    [[nodiscard]] Id dict_by_number(const std::vector<Id>& values);
    /// An `argparse.Namespace`.
    [[nodiscard]] Id name_space(const std::vector<Member>& members);

    [[nodiscard]] Id copy(ValueRef value);
    /// A copy of a dict, or of an object that stands for one, with `changes` in place of members or after them.
    [[nodiscard]] Id edited(ValueRef mapping, const std::vector<Member>& changes);

    /// Nothing may be added afterwards.
    [[nodiscard]] Value finish(Id root) && { return Value(graph_->at(root)); }

private:
    Id copy(ValueRef value, std::size_t depth);
    Id copy_object(ValueRef object, std::size_t depth);
    Id copy_container(ValueRef container, std::size_t depth);

    std::shared_ptr<ValueGraph> graph_;
    std::unordered_map<ValueRef, Id, ValueIdentity> copies_;
    /// Keeps the graphs behind the keys of `copies_` alive, so that no other takes their addresses.
    std::vector<Value> originals_;
    /// The original of each copied blob, by the copy's descriptor.
    std::shared_ptr<std::unordered_map<Id, Value>> blobs_;
};

}  // namespace shardwright
