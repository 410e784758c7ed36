#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>

#include "core/tensor/dtype.h"

namespace shardwright {

/// One element of a tensor, exactly. A packed dtype gives its raw byte.
using Element = std::variant<bool, std::int64_t, std::uint64_t, double, std::complex<double>>;

[[nodiscard]] Element element_at(DType dtype, const std::byte* bytes);

/// The element for a person to read: floats have as many digits as `dtype` can tell apart.
[[nodiscard]] std::string format_element(DType dtype, const std::byte* bytes);

}  // namespace shardwright
