#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/storage/byte_source.h"

namespace shardwright {

class ValueGraph;

enum class ValueKind : std::uint8_t {
    absent,  ///< No value at all, such as the state of an object that has none.
    none,
    boolean,
    integer,
    big_integer,  ///< Beyond 64 bits, kept as little-endian two's complement.
    real,
    text,
    bytes,
    byte_array,
    tuple,
    list,
    set,
    frozen_set,
    dict,
    symbol,  ///< The name of a class or function: its two elements are the module and the name.
    object,  ///< A recipe for an instance of a class that we need not know. It is never carried out.
    blob,    ///< Bytes that stay in a file, such as a tensor's storage. Its one element describes them.
};

/// The parts of an object's recipe, in the order in which they would be applied. Any may be absent.
enum class ObjectPart : std::uint8_t { callable, arguments, keywords, appended, assigned, state };

/// A view of one inert, Python-like value in a ValueGraph. Values may be shared and may form cycles.
///
/// Values come from untrusted files, so every accessor checks: it throws Error if the value is of another kind.
class ValueRef {
public:
    using Id = std::uint32_t;

    ValueRef() = default;
    ValueRef(const ValueGraph* graph, Id id) : graph_(graph), id_(id) {}

    [[nodiscard]] const ValueGraph* graph() const { return graph_; }
    [[nodiscard]] Id id() const { return id_; }
    [[nodiscard]] ValueKind kind() const;
    [[nodiscard]] bool is(ValueKind wanted) const { return kind() == wanted; }
    explicit operator bool() const { return !is(ValueKind::absent); }

    /// Identity, not equality.
    bool operator==(const ValueRef&) const = default;

    [[nodiscard]] bool as_boolean() const;
    [[nodiscard]] std::int64_t as_integer() const;
    [[nodiscard]] double as_real() const;
    /// The content of text, bytes, a byte array or a big integer.
    [[nodiscard]] std::string_view as_string() const;
    /// Where a blob's bytes are. It may read from the file.
    [[nodiscard]] ByteRange as_blob() const;

    /// The number of elements, or of a dict's entries.
    [[nodiscard]] std::size_t size() const;
    /// An element, or the value of a dict's entry.
    [[nodiscard]] ValueRef operator[](std::size_t index) const;
    [[nodiscard]] ValueRef key(std::size_t index) const;
    /// The entry with a text key. Absent if there is none or this is no dict.
    [[nodiscard]] ValueRef find(std::string_view name) const;

    [[nodiscard]] ValueRef part(ObjectPart part) const;
    /// Whether an object is allocated from a class, rather than returned by a call.
    [[nodiscard]] bool is_instance() const;
    /// The last component of a symbol's name, or of an object's callable; "" for anything else.
    [[nodiscard]] std::string_view type_name() const;
    /// The module of that name.
    [[nodiscard]] std::string_view module_name() const;
    /// An attribute in an object's state. Absent if there is none or this is no object.
    [[nodiscard]] ValueRef find_attribute(std::string_view name) const;
    /// As `find_attribute`, but it must exist.
    [[nodiscard]] ValueRef attribute(std::string_view name) const;

    /// The built-in value that an object stands for, such as the dict of an OrderedDict or a Namespace. Otherwise,
    /// this value itself.
    [[nodiscard]] ValueRef plain() const;

    /// Whether `plain()` is a dict, a list or a tuple, so that its members have names.
    [[nodiscard]] bool has_members() const;

private:
    void expect(bool is_right_kind, std::string_view wanted) const;
    [[nodiscard]] ValueRef named_symbol() const;

    const ValueGraph* graph_ = nullptr;
    Id id_ = 0;
};

/// A ValueRef that keeps its graph alive.
class Value : public ValueRef {
public:
    Value() = default;
    explicit Value(ValueRef value);

private:
    std::shared_ptr<const ValueGraph> owner_;
};

struct ValueIdentity {
    std::size_t operator()(ValueRef value) const { return std::hash<const void*>()(value.graph()) * 31 + value.id(); }
};

/// The value much as Python's `repr` shows it, cut with "…" after about `limit` bytes.
[[nodiscard]] std::string describe(ValueRef value, std::size_t limit = 80);

}  // namespace shardwright
