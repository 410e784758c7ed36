#pragma once

#include <cstdint>

#include "core/base/error.h"

/// Arithmetic on sizes that come from a file.
namespace shardwright {

[[nodiscard]] inline std::int64_t checked_add(std::int64_t a, std::int64_t b) {
    std::int64_t sum = 0;
    if (__builtin_add_overflow(a, b, &sum)) throw Error(ErrorKind::damaged, "the size {} + {} overflows", a, b);
    return sum;
}

[[nodiscard]] inline std::int64_t checked_multiply(std::int64_t a, std::int64_t b) {
    std::int64_t product = 0;
    if (__builtin_mul_overflow(a, b, &product)) throw Error(ErrorKind::damaged, "the size {} * {} overflows", a, b);
    return product;
}

/// Whether [offset, offset + length) lies inside [0, size).
[[nodiscard]] constexpr bool fits(std::int64_t offset, std::int64_t length, std::int64_t size) {
    return offset >= 0 && length >= 0 && offset <= size && length <= size - offset;
}

[[nodiscard]] constexpr std::int64_t divide_up(std::int64_t value, std::int64_t divisor) {
    return value / divisor + (value % divisor > 0 ? 1 : 0);
}

[[nodiscard]] constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
    return divide_up(value, multiple) * multiple;
}

}  // namespace shardwright
