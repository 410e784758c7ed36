#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace shardwright {

inline constexpr std::int64_t kibibyte = 1024;
inline constexpr std::int64_t mebibyte = 1024 * kibibyte;
inline constexpr std::int64_t gibibyte = 1024 * mebibyte;

/// "512 B", "8.2 kB", "112 GB": powers of 1000.
[[nodiscard]] std::string format_bytes(std::int64_t bytes);

/// "312", "49.4 K", "8.03 B".
[[nodiscard]] std::string format_magnitude(std::int64_t count);

/// "0.4 s", "12 s", "3 min 20 s", "2 h 5 min".
[[nodiscard]] std::string format_duration(double seconds);

/// "1 tensor", "2,310 shards".
[[nodiscard]] std::string counted(std::uint64_t count, std::string_view noun);

/// Reads a positive size such as "5G", "1.5 GB" (powers of 1000, as on Hugging Face) or "256MiB" (powers of 1024).
[[nodiscard]] std::int64_t parse_bytes(std::string_view text);

}  // namespace shardwright
