#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "core/base/error.h"
#include "core/storage/byte_source.h"

namespace shardwright {

/// zip's CRC-32 of `bytes`, continuing from the CRC of what came before them.
[[nodiscard]] std::uint32_t crc_of(std::span<const std::byte> bytes, std::uint32_t before = 0);
[[nodiscard]] std::uint32_t crc_of(std::string_view bytes);

/// What a part contributes to the CRC of a whole in which `bytes_after` follow it. The XOR of all parts' shares is the
/// CRC of the whole, so the parts may be seen in any order, by any thread or process.
[[nodiscard]] std::uint32_t crc_share(std::uint32_t crc, std::int64_t bytes_after);

/// The error for a range whose bytes have the CRC `found`.
[[nodiscard]] Error crc_mismatch(const ByteRange& range, std::uint32_t found);

/// Passes `range` to `take` in consecutive blocks, and returns its CRC. Throws at the end if another one is recorded.
std::uint32_t stream_checked(const ByteRange& range, const std::function<void(std::span<const std::byte>)>& take);

}  // namespace shardwright
