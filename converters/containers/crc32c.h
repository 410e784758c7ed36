#pragma once

#include <cstdint>
#include <string_view>

namespace shardwright {

/// The Castagnoli CRC.
[[nodiscard]] std::uint32_t crc32c_of(std::string_view bytes);

/// `bytes` without its last four, which must be the little-endian CRC-32C of the others. Errors name `what`.
[[nodiscard]] std::string_view without_crc32c(std::string_view bytes, std::string_view what);

}  // namespace shardwright
