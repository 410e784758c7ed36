#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tensor/dtype.h"

namespace shardwright {

/// Whether `cast_floats` can produce `dtype`: any floating type but the bare exponent float8_e8m0fnu.
[[nodiscard]] bool is_cast_target(DType dtype);

/// Converts `count` floating-point elements, rounding to nearest even with torch's results. Like torch, it takes
/// float64 to the narrow types by way of float32. The buffers may have any alignment and must not overlap.
/// Returns how many finite numbers were beyond the range of `to`.
std::int64_t cast_floats(DType from, DType to, const std::byte* source, std::byte* target, std::int64_t count);

/// The same without AVX2 and F16C, as a processor that lacks them runs it.
std::int64_t portable_cast_floats(DType from, DType to, const std::byte* source, std::byte* target, std::int64_t count);

}  // namespace shardwright
