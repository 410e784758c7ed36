#include "core/engine/writer.h"

#include "core/storage/crc32.h"

namespace shardwright {

std::uint32_t copy_range(const ByteRange& range, const OutputFile& file, std::int64_t offset, Progress& progress) {
    return stream_checked(range, [&](std::span<const std::byte> block) {
        progress.throw_if_cancelled();
        file.write(offset, block);
        offset += std::ssize(block);
    });
}

}  // namespace shardwright
