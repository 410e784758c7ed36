#include "core/storage/crc32.h"

#include <isa-l/crc.h>
#include <zlib.h>

#include <algorithm>
#include <vector>

#include "core/base/units.h"

namespace shardwright {

std::uint32_t crc_of(std::span<const std::byte> bytes, std::uint32_t before) {
    return crc32_gzip_refl(before, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

std::uint32_t crc_of(std::string_view bytes) {
    return crc_of(std::as_bytes(std::span(bytes)));
}

std::uint32_t crc_share(std::uint32_t crc, std::int64_t bytes_after) {
    return static_cast<std::uint32_t>(::crc32_combine(crc, 0, bytes_after));
}

Error crc_mismatch(const ByteRange& range, std::uint32_t found) {
    return {
        ErrorKind::damaged,
        refusal("wrong-checksum",
                "{}: checksum mismatch in bytes {} to {}: their CRC-32 is {:08x}, but {:08x} was saved. The file has "
                "been damaged since it was written; restore it from another copy.",
                range.source->label(), range.offset, range.offset + range.length, found, range.crc.value_or(0))};
}

std::uint32_t stream_checked(const ByteRange& range, const std::function<void(std::span<const std::byte>)>& take) {
    std::vector<std::byte> buffer(static_cast<std::size_t>(std::min(range.length, mebibyte)));
    std::uint32_t crc = 0;
    for (std::int64_t done = 0; done < range.length; done += mebibyte) {
        const std::span block(buffer.data(), static_cast<std::size_t>(std::min(range.length - done, mebibyte)));
        range.source->read(range.offset + done, block);
        crc = crc_of(block, crc);
        take(block);
    }
    if (range.crc && *range.crc != crc) throw crc_mismatch(range, crc);
    return crc;
}

}  // namespace shardwright
