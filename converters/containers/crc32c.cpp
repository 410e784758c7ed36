#include "converters/containers/crc32c.h"

#include <array>

#include "core/base/error.h"
#include "core/base/little_endian.h"

namespace shardwright {
namespace {

constexpr std::uint32_t reflected_polynomial = 0x82f63b78;

constexpr auto remainders = [] {
    std::array<std::uint32_t, 256> table{};
    for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
        std::uint32_t remainder = byte;
        for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1) ^ ((remainder & 1) * reflected_polynomial);
        table[byte] = remainder;
    }
    return table;
}();

}  // namespace

std::uint32_t crc32c_of(std::string_view bytes) {
    std::uint32_t crc = ~0U;
    for (const char byte : bytes) crc = (crc >> 8) ^ remainders[(crc ^ static_cast<unsigned char>(byte)) & 0xff];
    return ~crc;
}

std::string_view without_crc32c(std::string_view bytes, std::string_view what) {
    if (bytes.size() < sizeof(std::uint32_t)) throw Error(ErrorKind::damaged, "{} is truncated", what);
    const std::string_view content = bytes.substr(0, bytes.size() - sizeof(std::uint32_t));
    const auto recorded = load<std::uint32_t>(bytes.data() + content.size());
    const std::uint32_t found = crc32c_of(content);
    if (found == recorded) return content;
    throw Error(ErrorKind::damaged,
                refusal("wrong-checksum", "{} fails its checksum: the CRC-32C is {:08x}, but {:08x} is recorded", what,
                        found, recorded));
}

}  // namespace shardwright
