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
/// It is compact because the index of a large checkpoint has tens of millions of values. They lie in one array of
/// 32-bit words, and a value's id is its place there. Small integers live in the id itself, and strings point into the
/// text that was parsed. Each value is a header and then:
///
///     a number      its two halves
///     a string      its offset and length
///     a tuple       its elements, whose count is in the header
///     a container   where its children are, and their count; so too a tuple that is too long for the header
///     an object     its `ObjectWord`s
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
    [[nodiscard]] ValueKind kind(Id id) const {
        return id >= inline_integer ? ValueKind::integer : static_cast<ValueKind>(words_[id] & kind_mask);
    }
    /// How large the graph is, in words: values, references between them, and text.
    [[nodiscard]] std::size_t weight() const {
        return size_ + (strings_.size() + (backing_ ? backing_->size() : 0)) / sizeof(Id);
    }

    Id add_integer(std::int64_t value) {
        const auto bits = static_cast<std::uint64_t>(value);
        return bits < inline_integer ? inline_integer | static_cast<Id>(bits) : add_number(ValueKind::integer, bits);
    }
    Id add_real(double value);
    Id add_string(ValueKind kind, std::string_view content);
    /// A container, a symbol or a blob. A dict's children are its keys and values in turn.
    Id add_parent(ValueKind kind, std::span<const Id> children);
    Id add_object(Id callable, Id arguments, bool is_instance);

    /// A tuple cannot be extended.
    void extend(Id container, std::span<const Id> children);
    void set_part(Id object, ObjectPart part, Id value);
    void set_plain(Id object, Id value) { words_[object + plain_word] = value; }
    void set_blob_locator(BlobLocator locator) { locate_blob_ = std::move(locator); }

private:
    friend class ValueRef;

    static constexpr Id inline_integer = Id{1} << 31;
    static constexpr Id kind_mask = 0xff;
    /// A string is in `strings_`; a tuple's elements follow; a container has room up to a power of two; an object is an
    /// instance.
    static constexpr Id flag = 0x100;
    static constexpr int count_shift = 9;

    /// Few objects have keywords or members. The last word leads to those three parts, or is 0.
    enum ObjectWord : std::uint8_t { callable_word = 1, arguments_word, state_word, plain_word, rare_parts_word };

    /// The place of `count` new words, which are not initialised.
    Id claim(std::size_t count);
    void grow(std::size_t capacity);
    Id add(ValueKind kind, bool has_flag, std::size_t first, std::size_t second);
    Id add_number(ValueKind kind, std::uint64_t bits);

    [[nodiscard]] bool has_flag(Id id) const { return (words_[id] & flag) != 0; }
    [[nodiscard]] std::uint64_t bits(Id id) const { return std::uint64_t{words_[id + 2]} << 32 | words_[id + 1]; }

    [[nodiscard]] std::int64_t integer(Id id) const {
        return static_cast<std::int64_t>(id >= inline_integer ? id - inline_integer : bits(id));
    }
    [[nodiscard]] std::string_view string(Id id) const {
        return {(has_flag(id) ? strings_ : *backing_).data() + words_[id + 1], words_[id + 2]};
    }
    [[nodiscard]] std::span<const Id> children(Id id) const {
        const Id header = words_[id];
        if ((header & (kind_mask | flag)) == (static_cast<Id>(ValueKind::tuple) | flag)) {
            return {words_.get() + id + 1, header >> count_shift};
        }
        return {words_.get() + words_[id + 1], words_[id + 2]};
    }
    /// 0 for a rare part of an object that has none.
    [[nodiscard]] Id place_of(Id object, ObjectPart part) const {
        if (part == ObjectPart::callable) return object + callable_word;
        if (part == ObjectPart::arguments) return object + arguments_word;
        if (part == ObjectPart::state) return object + state_word;
        const Id rare = words_[object + rare_parts_word];
        return rare == 0 ? 0 : rare + static_cast<Id>(part) - static_cast<Id>(ObjectPart::keywords);
    }
    /// The word at 0 is the header of the absent value, and so reads as its id too.
    [[nodiscard]] Id part(Id object, ObjectPart part) const { return words_[place_of(object, part)]; }
    [[nodiscard]] Id plain(Id object) const { return words_[object + plain_word]; }
    [[nodiscard]] ByteRange locate_blob(ValueRef descriptor) const;

    std::shared_ptr<const std::string> backing_;
    std::string strings_;
    std::unique_ptr<Id[]> words_;  ///< Not a vector, which would write each word twice.
    std::size_t size_ = 0;
    std::size_t capacity_ = 0;
    BlobLocator locate_blob_;
};

}  // namespace shardwright
