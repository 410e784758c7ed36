#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>

#include "converters/containers/pickle/opcode.h"
#include "core/checkpoint/value.h"
#include "core/tensor/box.h"

namespace shardwright::pickle {

/// Writes a pickle of protocol 2, the only one that `torch.load(weights_only=True)` takes in every version.
///
/// Each call writes one value. A call that takes a `Body` runs it to write the members.
class Pickler {
public:
    using Body = std::function<void()>;
    /// May write something in place of a blob or an object, and says whether it did. It must take every blob.
    using Substitute = std::function<bool(ValueRef)>;

    explicit Pickler(Substitute substitute = {});

    void none();
    void boolean(bool value);
    void integer(std::int64_t value);
    void text(std::string_view value);
    /// Text that is written once and referred to afterwards.
    void shared_text(std::string_view value);
    void symbol(std::string_view module, std::string_view name);

    void tuple(const Body& elements);
    void tuple_of(const Dims& integers);
    void list(const Body& elements);
    /// `entries` writes keys and values in turn.
    void dict(const Body& entries);

    /// `module.name(*arguments)`
    void call(std::string_view module, std::string_view name, const Body& arguments);
    /// An instance of the class `module.name`, given the one value that `state` writes, if there is a `state`.
    void instance(std::string_view module, std::string_view name, const Body& state);
    /// A persistent id that is a tuple of `elements`.
    void persistent_id(const Body& elements);

    /// Any value, with its unknown classes, its shared parts and its cycles intact.
    void value(ValueRef value);

    /// A container of the same class and attributes as `model`, but with other members.
    void container_like(ValueRef model, const Body& members);

    /// Hands over what has been written so far, so that a long pickle need not be held. Only right after a value.
    [[nodiscard]] std::string drain();

    /// All that has not been drained.
    [[nodiscard]] std::string finish();

private:
    void put(Opcode opcode) { out_ += static_cast<char>(opcode); }
    void marked(const Body& members, Opcode closing);
    std::uint32_t remember();
    void recall(std::uint32_t index);
    void remember_built(ValueRef value);
    /// Looks for `key_`.
    bool recall_known();

    void long_integer(std::string_view little_endian);
    void bytes(std::string_view value);
    void string(ValueRef value);
    void compound(ValueRef value);
    void object(ValueRef value);
    void members(ValueRef container, Opcode closing);

    std::string out_;
    std::size_t drained_ = 0;
    Substitute substitute_;
    std::uint32_t memo_size_ = 0;
    std::unordered_map<ValueRef, std::uint32_t, ValueIdentity> known_values_;
    std::unordered_map<std::string, std::uint32_t> known_names_;
    std::string key_;  ///< Kept for its room, since an index looks up tens of millions of names.
    std::size_t depth_ = 0;
    /// During `container_like`: the container whose members are replaced, and what writes them.
    std::pair<ValueRef, const Body*> replaced_;
};

}  // namespace shardwright::pickle
