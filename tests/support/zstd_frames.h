#pragma once

#include <string>
#include <string_view>

#include "core/base/little_endian.h"

namespace shardwright::test {

/// `content` in a zstd frame of uncompressed blocks. Like TensorStore's, it states no size and has a window of 2 MiB.
[[nodiscard]] inline std::string zstd_frame(std::string_view content) {
    constexpr std::size_t block_bytes = 100'000;
    std::string frame("\x28\xb5\x2f\xfd\x00\x58", 6);
    do {
        const std::string_view block = content.substr(0, block_bytes);
        content.remove_prefix(block.size());
        append(frame, static_cast<std::uint32_t>(block.size() << 3 | (content.empty() ? 1 : 0)));
        frame.pop_back();  // A block's header has three bytes.
        frame += block;
    } while (!content.empty());
    return frame;
}

}  // namespace shardwright::test
