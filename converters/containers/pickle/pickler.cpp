#include "converters/containers/pickle/pickler.h"

#include <limits>
#include <utility>

#include "core/base/error.h"
#include "core/base/little_endian.h"

namespace shardwright::pickle {
namespace {

/// Python's own limit on recursion, under which the value was pickled.
constexpr std::size_t max_depth = 1000;

}  // namespace

Pickler::Pickler(Substitute substitute) : substitute_(std::move(substitute)) {
    put(Opcode::proto);
    out_ += '\2';
}

std::string Pickler::drain() {
    drained_ += out_.size();
    return std::exchange(out_, {});
}

std::string Pickler::finish() {
    put(Opcode::stop);
    return std::move(out_);
}

void Pickler::marked(const Body& members, Opcode closing) {
    put(Opcode::mark);
    const std::size_t start = drained_ + out_.size();
    members();
    if (drained_ + out_.size() > start) {
        put(closing);
        return;
    }
    out_.pop_back();
    if (closing == Opcode::tuple) put(Opcode::empty_tuple);
}

std::uint32_t Pickler::remember() {
    put(memo_size_ < 256 ? Opcode::binput : Opcode::long_binput);
    memo_size_ < 256 ? append(out_, static_cast<std::uint8_t>(memo_size_)) : append(out_, memo_size_);
    return memo_size_++;
}

void Pickler::recall(std::uint32_t index) {
    put(index < 256 ? Opcode::binget : Opcode::long_binget);
    index < 256 ? append(out_, static_cast<std::uint8_t>(index)) : append(out_, index);
}

bool Pickler::recall_known() {
    const auto known = known_names_.find(key_);
    if (known != known_names_.end()) recall(known->second);
    return known != known_names_.end();
}

void Pickler::none() {
    put(Opcode::none);
}

void Pickler::boolean(bool value) {
    put(value ? Opcode::newtrue : Opcode::newfalse);
}

void Pickler::integer(std::int64_t value) {
    if (std::in_range<std::uint8_t>(value)) {
        put(Opcode::binint1);
        append(out_, static_cast<std::uint8_t>(value));
    } else if (std::in_range<std::int32_t>(value)) {
        put(Opcode::binint);
        append(out_, static_cast<std::int32_t>(value));
    } else {
        long_integer({reinterpret_cast<const char*>(&value), sizeof value});
    }
}

void Pickler::long_integer(std::string_view little_endian) {
    const std::size_t size = little_endian.size();
    put(size < 256 ? Opcode::long1 : Opcode::long4);
    size < 256 ? append(out_, static_cast<std::uint8_t>(size)) : append(out_, static_cast<std::uint32_t>(size));
    out_ += little_endian;
}

void Pickler::text(std::string_view value) {
    if (!std::in_range<std::uint32_t>(value.size())) throw Error(ErrorKind::unsupported, "a string exceeds 4 GiB");
    put(Opcode::binunicode);
    append(out_, static_cast<std::uint32_t>(value.size()));
    out_ += value;
}

void Pickler::shared_text(std::string_view value) {
    key_.assign(1, '\'').append(value);
    if (recall_known()) return;
    text(value);
    known_names_[key_] = remember();
}

void Pickler::bytes(std::string_view value) {
    std::string utf8;
    for (const char c : value) {
        const auto byte = static_cast<unsigned char>(c);
        if (byte >= 0x80) utf8 += static_cast<char>(0xc0 | byte >> 6);
        utf8 += static_cast<char>(byte >= 0x80 ? byte & 0xbf : byte);
    }
    call("_codecs", "encode", [&] {
        text(utf8);
        shared_text("latin1");
    });
}

void Pickler::symbol(std::string_view module, std::string_view name) {
    key_.assign(1, static_cast<char>(Opcode::global)).append(module).append(1, '\n').append(name).append(1, '\n');
    if (recall_known()) return;
    std::string line = key_;
    if (const std::size_t dot = name.rfind('.'); dot != std::string_view::npos && name.size() < max_depth) {
        call("__builtin__", "getattr", [&] {
            symbol(module, name.substr(0, dot));
            text(name.substr(dot + 1));
        });
    } else {
        out_ += line;
    }
    known_names_[std::move(line)] = remember();
}

void Pickler::tuple(const Body& elements) {
    marked(elements, Opcode::tuple);
}

void Pickler::tuple_of(const Dims& integers) {
    tuple([&] {
        for (const std::int64_t number : integers) integer(number);
    });
}

void Pickler::list(const Body& elements) {
    put(Opcode::empty_list);
    marked(elements, Opcode::appends);
}

void Pickler::dict(const Body& entries) {
    put(Opcode::empty_dict);
    marked(entries, Opcode::setitems);
}

void Pickler::call(std::string_view module, std::string_view name, const Body& arguments) {
    symbol(module, name);
    tuple(arguments);
    put(Opcode::reduce);
}

void Pickler::instance(std::string_view module, std::string_view name, const Body& state) {
    symbol(module, name);
    put(Opcode::empty_tuple);
    put(Opcode::newobj);
    if (!state) return;
    state();
    put(Opcode::build);
}

void Pickler::persistent_id(const Body& elements) {
    tuple(elements);
    put(Opcode::binpersid);
}

void Pickler::value(ValueRef value) {
    switch (value.kind()) {
        case ValueKind::absent:
        case ValueKind::none: none(); return;
        case ValueKind::boolean: boolean(value.as_boolean()); return;
        case ValueKind::integer: integer(value.as_integer()); return;
        case ValueKind::real:
            put(Opcode::binfloat);
            append(out_, __builtin_bswap64(std::bit_cast<std::uint64_t>(value.as_real())));
            return;
        case ValueKind::symbol: symbol(value[0].as_string(), value[1].as_string()); return;
        default: break;
    }
    if (const auto known = known_values_.find(value); known != known_values_.end() && value != replaced_.first) {
        recall(known->second);
    } else if (value.kind() < ValueKind::tuple) {
        string(value);
        remember_built(value);
    } else if (value.kind() >= ValueKind::object && substitute_ && substitute_(value)) {
        remember_built(value);
    } else {
        compound(value);
    }
}

void Pickler::container_like(ValueRef model, const Body& members) {
    const auto outer = std::exchange(replaced_, {model.plain(), &members});
    compound(model);
    replaced_ = outer;
}

/// Remembers the value just written. If writing its parts led back to it, it exists twice, and the first one counts.
void Pickler::remember_built(ValueRef value) {
    if (replaced_.first && value.plain() == replaced_.first) return;
    if (const auto known = known_values_.find(value); known != known_values_.end()) {
        put(Opcode::pop);
        recall(known->second);
    } else {
        known_values_[value] = remember();
    }
}

void Pickler::string(ValueRef value) {
    const std::string_view content = value.as_string();
    switch (value.kind()) {
        case ValueKind::text: text(content); break;
        case ValueKind::bytes: bytes(content); break;
        case ValueKind::byte_array: call("__builtin__", "bytearray", [&] { bytes(content); }); break;
        default: long_integer(content); break;
    }
}

void Pickler::compound(ValueRef value) {
    if (++depth_ > max_depth) throw Error(ErrorKind::unsupported, "a value is nested more than {} deep", max_depth);
    switch (value.kind()) {
        case ValueKind::list:
        case ValueKind::dict:
            put(value.is(ValueKind::list) ? Opcode::empty_list : Opcode::empty_dict);
            remember_built(value);
            members(value, value.is(ValueKind::list) ? Opcode::appends : Opcode::setitems);
            break;
        case ValueKind::tuple: {
            const bool is_itself = value != replaced_.first;
            members(value, Opcode::tuple);
            if (is_itself && value.size() > 0) remember_built(value);
            break;
        }
        case ValueKind::set:
        case ValueKind::frozen_set:
            call("__builtin__", value.is(ValueKind::set) ? "set" : "frozenset", [&] {
                put(Opcode::empty_list);
                members(value, Opcode::appends);
            });
            remember_built(value);
            break;
        case ValueKind::object: object(value); break;
        default: throw Error(ErrorKind::unsupported, "a value refers to data outside its pickle");
    }
    --depth_;
}

void Pickler::object(ValueRef value) {
    const ValueRef keywords = value.part(ObjectPart::keywords);
    this->value(value.part(ObjectPart::callable));
    this->value(value.part(ObjectPart::arguments));
    if (keywords) this->value(keywords);
    put(keywords ? Opcode::newobj_ex : value.is_instance() ? Opcode::newobj : Opcode::reduce);
    const bool was_built_by_its_arguments = known_values_.contains(value) && value.plain() != replaced_.first;
    remember_built(value);
    if (was_built_by_its_arguments) return;

    if (const ValueRef appended = value.part(ObjectPart::appended)) members(appended, Opcode::appends);
    if (const ValueRef assigned = value.part(ObjectPart::assigned)) members(assigned, Opcode::setitems);
    if (const ValueRef state = value.part(ObjectPart::state)) {
        this->value(state);
        put(Opcode::build);
    }
}

void Pickler::members(ValueRef container, Opcode closing) {
    if (container == replaced_.first) {
        // Within the new members, and after them, the model is an ordinary value again.
        marked(*std::exchange(replaced_, {}).second, closing);
        return;
    }
    marked(
        [&] {
            for (std::size_t i = 0; i < container.size(); ++i) {
                if (container.is(ValueKind::dict)) value(container.key(i));
                value(container[i]);
            }
        },
        closing);
}

}  // namespace shardwright::pickle
