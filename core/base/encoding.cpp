#include "core/base/encoding.h"

#include <filesystem>

#include "core/base/error.h"

namespace shardwright {

std::string decoded_text(std::string_view bytes) {
    const bool is_big_endian = bytes.starts_with("\xfe\xff");
    if (!is_big_endian && !bytes.starts_with("\xff\xfe")) {
        return std::string(bytes.substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0));
    }
    std::u16string units;
    for (std::size_t at = 2; at + 1 < bytes.size(); at += 2) {
        const auto first = static_cast<unsigned char>(bytes[at]);
        const auto second = static_cast<unsigned char>(bytes[at + 1]);
        units += static_cast<char16_t>(is_big_endian ? first << 8 | second : second << 8 | first);
    }
    try {
        // The standard library's one conversion that is neither deprecated nor bound to the locale.
        return std::filesystem::path(units).string();
    } catch (const std::filesystem::filesystem_error&) {
        throw Error(ErrorKind::damaged, "it starts like UTF-16 text, but is none");
    }
}

}  // namespace shardwright
