#include "converters/containers/crc32c.h"

#include <isa-l/crc.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/little_endian.h"

namespace shardwright {

std::uint32_t crc32c_of(std::string_view bytes) {
    std::uint32_t crc = ~0U;
    // The library counts bytes in an int, and only reads them.
    for (constexpr std::size_t most = 1 << 30; !bytes.empty(); bytes.remove_prefix(std::min(bytes.size(), most))) {
        crc = crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data())),
                          static_cast<int>(std::min(bytes.size(), most)), crc);
    }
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
