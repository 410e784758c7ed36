#include "core/checkpoint/value_graph.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/base/error.h"
#include "core/base/huge_pages.h"

namespace shardwright {
namespace {

[[noreturn]] void refuse_size() {
    throw Error(ErrorKind::unsupported, "it holds more than 8 GiB of values or 4 GiB of text");
}

/// Most lists have one to six elements, for which a call of memmove costs more than the copy.
void copy_few(std::span<const ValueGraph::Id> from, ValueGraph::Id* to) {
    for (const ValueGraph::Id id : from) *to++ = id;
}

}  // namespace

ValueGraph::ValueGraph(std::shared_ptr<const std::string> backing) : backing_(std::move(backing)) {
    // Untouched pages cost nothing, whereas growing would hold two copies at once.
    grow(std::clamp<std::size_t>(backing_ ? backing_->size() : 0, 16, inline_integer));
    for (const ValueKind kind :
         {ValueKind::absent, ValueKind::none, ValueKind::boolean, ValueKind::boolean, ValueKind::tuple}) {
        words_[size_++] = static_cast<Id>(kind);
    }
    words_[empty_tuple_id] |= flag;
}

void ValueGraph::grow(std::size_t capacity) {
    if (capacity > inline_integer) refuse_size();
    capacity_ = std::clamp<std::size_t>(2 * capacity_, capacity, inline_integer);
    auto larger = std::make_unique_for_overwrite<Id[]>(capacity_);
    prefer_huge_pages(larger.get(), capacity_ * sizeof(Id));
    std::copy_n(words_.get(), size_, larger.get());
    words_ = std::move(larger);
}

inline ValueGraph::Id ValueGraph::claim(std::size_t count) {
    if (size_ + count > capacity_) grow(size_ + count);
    size_ += count;
    return static_cast<Id>(size_ - count);
}

inline ValueGraph::Id ValueGraph::add(ValueKind kind, bool has_flag, std::size_t first, std::size_t second) {
    if (std::max(first, second) > std::numeric_limits<Id>::max()) refuse_size();
    const Id id = claim(3);
    words_[id] = static_cast<Id>(kind) | (has_flag ? flag : 0);
    words_[id + 1] = static_cast<Id>(first);
    words_[id + 2] = static_cast<Id>(second);
    return id;
}

ValueGraph::Id ValueGraph::add_number(ValueKind kind, std::uint64_t bits) {
    return add(kind, false, bits & 0xffffffff, bits >> 32);
}

ValueGraph::Id ValueGraph::add_real(double value) {
    return add_number(ValueKind::real, std::bit_cast<std::uint64_t>(value));
}

ValueGraph::Id ValueGraph::add_string(ValueKind kind, std::string_view content) {
    const std::less_equal<> precedes;
    if (backing_ && precedes(backing_->data(), content.data()) &&
        precedes(content.data() + content.size(), backing_->data() + backing_->size())) {
        return add(kind, false, static_cast<std::size_t>(content.data() - backing_->data()), content.size());
    }
    const Id id = add(kind, true, strings_.size(), content.size());
    strings_ += content;
    return id;
}

ValueGraph::Id ValueGraph::add_parent(ValueKind kind, std::span<const Id> children) {
    if (kind == ValueKind::tuple && children.size() <= std::numeric_limits<Id>::max() >> count_shift) {
        if (children.empty()) return empty_tuple_id;
        const Id id = claim(1 + children.size());
        words_[id] = static_cast<Id>(kind) | flag | static_cast<Id>(children.size()) << count_shift;
        copy_few(children, words_.get() + id + 1);
        return id;
    }
    const Id first = claim(children.size());
    copy_few(children, words_.get() + first);
    return add(kind, false, first, children.size());
}

ValueGraph::Id ValueGraph::add_object(Id callable, Id arguments, bool is_instance) {
    const Id id = claim(rare_parts_word + 1);
    Id* const words = words_.get() + id;
    words[0] = static_cast<Id>(ValueKind::object) | (is_instance ? flag : 0);
    words[callable_word] = callable;
    words[arguments_word] = arguments;
    words[state_word] = words[plain_word] = absent_id;
    words[rare_parts_word] = 0;
    return id;
}

void ValueGraph::extend(Id container, std::span<const Id> children) {
    const Id old_size = words_[container + 2];
    const std::size_t size = old_size + children.size();
    if (size > (has_flag(container) ? std::bit_ceil(old_size) : old_size)) {
        // Most containers are filled once, and get exactly their size. One that grows again gets room to double.
        if (old_size > 0) words_[container] |= flag;
        const Id moved_to = claim(old_size > 0 ? std::bit_ceil(size) : size);
        copy_few(this->children(container), words_.get() + moved_to);
        words_[container + 1] = moved_to;
    }
    copy_few(children, words_.get() + words_[container + 1] + old_size);
    words_[container + 2] = static_cast<Id>(size);
}

void ValueGraph::set_part(Id object, ObjectPart part, Id value) {
    if (place_of(object, part) == 0) {
        if (value == absent_id) return;
        constexpr std::size_t rare_parts = 3;
        const Id rare = claim(rare_parts);
        std::fill_n(words_.get() + rare, rare_parts, absent_id);
        words_[object + rare_parts_word] = rare;
    }
    words_[place_of(object, part)] = value;
}

ByteRange ValueGraph::locate_blob(ValueRef descriptor) const {
    if (!locate_blob_) throw Error(ErrorKind::damaged, "it refers to data that its file cannot hold");
    return locate_blob_(descriptor);
}

}  // namespace shardwright
