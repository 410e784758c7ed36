#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/checkpoint/value.h"

namespace shardwright {

/// Owns values. A parser builds one; after that it is only read, through ValueRef, from any thread.
///
/// It is compact because the index of a large checkpoint has tens of millions of values: a value is a 32-bit id, small
/// integers live in the id itself, and strings point into the text that was parsed.
class ValueGraph : public std::enable_shared_from_this<ValueGraph> {
public:
    using Id = ValueRef::Id;
    using BlobLocator = std::function<ByteRange(ValueRef descriptor)>;

    static constexpr Id absent_id = 0;
    static constexpr Id none_id = 1;
    static constexpr Id false_id = 2;
    static constexpr Id true_id = 3;
    static constexpr Id empty_tuple_id = 4;

    /// Must be owned by a shared_ptr. Strings that lie inside `backing` are not copied.
    explicit ValueGraph(std::shared_ptr<const std::string> backing = nullptr);

    [[nodiscard]] ValueRef at(Id id) const { return {this, id}; }
    /// Values and references between them: a measure of how large the graph is.
    [[nodiscard]] std::size_t weight() const { return nodes_.size() + children_.size(); }

    Id add_integer(std::int64_t value);
    Id add_real(double value);
    Id add_string(ValueKind kind, std::string_view content);
    /// A container, a symbol or a blob. A dict's children are its keys and values in turn.
    Id add_parent(ValueKind kind, std::span<const Id> children);
    Id add_object(Id callable, Id arguments, bool is_instance);

    void extend(Id container, std::span<const Id> children);
    void set_part(Id object, ObjectPart part, Id value);
    void set_plain(Id object, Id value) { nodes_[object].second = value; }
    void set_blob_locator(BlobLocator locator) { locate_blob_ = std::move(locator); }

private:
    friend class ValueRef;

    /// A number holds its two halves; a string, its offset and length; a parent, its first child and their count; an
    /// object, its first part and its plain value.
    struct Node {
        std::uint32_t first;
        std::uint32_t second;
        ValueKind kind;
        /// A string is in `strings_`; a container has room up to a power of two; an object is an instance.
        bool flag;
    };

    static constexpr Id inline_integer = Id{1} << 31;
    static constexpr std::size_t object_parts = 6;

    Id add(ValueKind kind, std::size_t first, std::size_t second, bool flag = false);
    [[nodiscard]] std::uint64_t bits(Id id) const { return std::uint64_t{nodes_[id].second} << 32 | nodes_[id].first; }

    [[nodiscard]] ValueKind kind(Id id) const { return id >= inline_integer ? ValueKind::integer : nodes_[id].kind; }
    [[nodiscard]] std::int64_t integer(Id id) const;
    [[nodiscard]] double real(Id id) const;
    [[nodiscard]] std::string_view string(Id id) const;
    [[nodiscard]] std::span<const Id> children(Id id) const;
    [[nodiscard]] bool is_instance(Id object) const { return nodes_[object].flag; }
    [[nodiscard]] Id plain(Id object) const { return nodes_[object].second; }
    [[nodiscard]] ByteRange locate_blob(ValueRef descriptor) const;

    std::shared_ptr<const std::string> backing_;
    std::string strings_;
    std::vector<Node> nodes_;
    std::vector<Id> children_;
    BlobLocator locate_blob_;
};

}  // namespace shardwright
