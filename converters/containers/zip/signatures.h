#pragma once

#include <cstdint>
#include <string_view>

namespace shardwright::zip {

inline constexpr std::string_view local_signature = "PK\3\4";
inline constexpr std::string_view central_signature = "PK\1\2";
inline constexpr std::string_view end_signature = "PK\5\6";
inline constexpr std::string_view end64_signature = "PK\6\6";
inline constexpr std::string_view locator64_signature = "PK\6\7";

/// The fixed parts of the records, in bytes.
inline constexpr std::int64_t local_size = 30;
inline constexpr std::int64_t central_size = 46;
inline constexpr std::int64_t end_size = 22;
inline constexpr std::int64_t end64_size = 56;
inline constexpr std::int64_t locator64_size = 20;

/// In a 32-bit field, says that the value is in the zip64 extra field.
inline constexpr std::uint32_t see_zip64 = 0xffffffff;
inline constexpr std::uint16_t zip64_extra_id = 1;

}  // namespace shardwright::zip
