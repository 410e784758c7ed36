#include <fmt/format.h>

#include <vector>

#include "core/checkpoint/value_walk.h"

namespace shardwright {
namespace {

std::string float_text(double value) {
    const std::string text = fmt::to_string(value);
    return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

/// Long runs of bytes are given by their size.
std::string bytes_text(std::string_view bytes) {
    if (bytes.size() > 32) return fmt::format("<{} bytes>", bytes.size());
    std::string text = "b'";
    for (const char byte : bytes) {
        const bool is_plain = byte >= ' ' && byte <= '~' && byte != '\'' && byte != '\\';
        text += is_plain ? std::string(1, byte) : fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    }
    return text + "'";
}

/// Decimal digits by long division. Numbers too long to read are given by their size.
std::string big_integer_text(std::string_view little_endian) {
    if (little_endian.size() > 128) return fmt::format("<an integer of {} bytes>", little_endian.size());
    std::vector<unsigned char> bytes(little_endian.begin(), little_endian.end());
    const bool is_negative = bytes.back() >= 0x80;
    for (unsigned carry = 1; unsigned char& byte : bytes) {
        if (!is_negative) break;
        carry += byte ^ 0xffU;
        byte = static_cast<unsigned char>(carry);
        carry >>= 8;
    }
    std::string digits;
    while (!bytes.empty()) {
        unsigned remainder = 0;
        for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte) {
            remainder = remainder << 8 | *byte;
            *byte = static_cast<unsigned char>(remainder / 10);
            remainder %= 10;
        }
        digits.insert(digits.begin(), static_cast<char>('0' + remainder));
        while (!bytes.empty() && bytes.back() == 0) bytes.pop_back();
    }
    return (is_negative ? "-" : "") + digits;
}

/// Every member adds text, so the limit also ends shared parts that multiply.
class Describer {
public:
    explicit Describer(std::size_t limit) : limit_(limit) {}

    std::string operator()(ValueRef value) {
        add(value);
        if (text_.size() <= limit_) return text_;
        std::size_t cut = limit_;
        while (cut > 0 && (static_cast<unsigned char>(text_[cut]) & 0xc0) == 0x80) --cut;
        return text_.substr(0, cut) + "…";
    }

private:
    void add(ValueRef given) {
        const ValueRef value = given.plain();
        switch (value.kind()) {
            case ValueKind::absent: text_ += "nothing"; break;
            case ValueKind::none: text_ += "None"; break;
            case ValueKind::boolean: text_ += value.as_boolean() ? "True" : "False"; break;
            case ValueKind::integer: text_ += fmt::to_string(value.as_integer()); break;
            case ValueKind::big_integer: text_ += big_integer_text(value.as_string()); break;
            case ValueKind::real: text_ += float_text(value.as_real()); break;
            case ValueKind::text: text_ += fmt::format("'{}'", value.as_string().substr(0, limit_)); break;
            case ValueKind::bytes:
            case ValueKind::byte_array: text_ += bytes_text(value.as_string()); break;
            case ValueKind::tuple: add_members(value, "(", value.size() == 1 ? ",)" : ")"); break;
            case ValueKind::list: add_members(value, "[", "]"); break;
            case ValueKind::set:
            case ValueKind::frozen_set:
            case ValueKind::dict: add_members(value, "{", "}"); break;
            case ValueKind::symbol: text_ += fmt::format("{}.{}", value[0].as_string(), value[1].as_string()); break;
            case ValueKind::object: add_object(value); break;
            case ValueKind::blob: text_ += "<storage>"; break;
        }
    }

    void add_members(ValueRef container, std::string_view open, std::string_view close) {
        text_ += open;
        const bool is_too_deep = ++depth_ > max_nesting;
        if (is_too_deep) text_ += "…";
        for (std::size_t i = 0; !is_too_deep && i < container.size() && text_.size() <= limit_; ++i) {
            if (i > 0) text_ += ", ";
            if (container.is(ValueKind::dict)) {
                add(container.key(i));
                text_ += ": ";
            }
            add(container[i]);
        }
        --depth_;
        text_ += close;
    }

    void add_object(ValueRef object) {
        const ValueRef callable = object.part(ObjectPart::callable);
        const ValueRef arguments = object.part(ObjectPart::arguments);
        if (callable.is(ValueKind::symbol)) {
            add(callable);
        } else {
            text_ += "object";
        }
        if (arguments.size() == 0 && object.part(ObjectPart::state)) {
            text_ += "(…)";
        } else {
            add_members(arguments, "(", ")");
        }
    }

    std::size_t limit_;
    std::size_t depth_ = 0;
    std::string text_;
};

}  // namespace

std::string describe(ValueRef value, std::size_t limit) {
    return Describer(limit)(value);
}

}  // namespace shardwright
