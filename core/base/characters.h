#pragma once

#include <cstdint>
#include <string_view>

namespace shardwright {

/// One character of UTF-8 text, or one byte that is part of none.
struct Character {
    std::uint32_t code;
    std::size_t length;
    bool is_valid;

    /// Whether a terminal may act on it. U+202A to U+202E and U+2066 to U+2069 turn the rest of the line around.
    [[nodiscard]] constexpr bool is_control() const {
        return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x202a && code <= 0x202e) ||
               (code >= 0x2066 && code <= 0x2069);
    }

    [[nodiscard]] constexpr bool is_printable() const { return is_valid && !is_control(); }
};

/// `text` must not be empty. Overlong forms and surrogates are not valid, since a lax reader could take them for ESC.
[[nodiscard]] constexpr Character first_character(std::string_view text) {
    const std::uint32_t lead = static_cast<unsigned char>(text.front());
    if (lead < 0x80) return {lead, 1, true};
    const Character stray{lead, 1, false};
    const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    if (lead < 0xc0 || lead > 0xf4 || length > text.size()) return stray;
    std::uint32_t code = lead & (0x7fU >> length);
    for (const char byte : text.substr(1, length - 1)) {
        if ((byte & 0xc0) != 0x80) return stray;
        code = code << 6 | (byte & 0x3f);
    }
    const std::uint32_t least = length == 4 ? 0x10000 : length == 3 ? 0x800 : 0x80;
    if (code < least || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return stray;
    return {code, length, true};
}

}  // namespace shardwright
