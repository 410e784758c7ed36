#include "core/tensor/element.h"

#include <fmt/format.h>

#include "core/base/little_endian.h"
#include "core/tensor/cast.h"

namespace shardwright {
namespace {

double real_at(DType dtype, const std::byte* bytes) {
    double value = 0;
    cast_floats(dtype, DType::float64, bytes, reinterpret_cast<std::byte*>(&value), 1);
    return value;
}

std::string format_real(DType dtype, const std::byte* bytes) {
    if (dtype == DType::float64) return fmt::to_string(load<double>(bytes));
    if (dtype == DType::float32) return fmt::to_string(load<float>(bytes));
    return fmt::format("{:.{}g}", real_at(dtype, bytes), dtype == DType::float16 ? 5 : 4);
}

}  // namespace

Element element_at(DType dtype, const std::byte* bytes) {
    const DType part = component_of(dtype);
    if (kind_of(dtype) == NumberKind::floating) return real_at(dtype, bytes);
    if (part != dtype) return std::complex(real_at(part, bytes), real_at(part, bytes + width_of(part)));

    std::uint64_t bits = 0;
    std::memcpy(&bits, bytes, static_cast<std::size_t>(width_of(dtype)));
    if (dtype == DType::boolean) return bits != 0;
    if (kind_of(dtype) != NumberKind::signed_integer) return bits;
    const std::int64_t unused_bits = 64 - 8 * width_of(dtype);
    return static_cast<std::int64_t>(bits << unused_bits) >> unused_bits;
}

std::string format_element(DType dtype, const std::byte* bytes) {
    const DType part = component_of(dtype);
    switch (kind_of(dtype)) {
        case NumberKind::floating: return format_real(dtype, bytes);
        case NumberKind::complex: {
            const std::string imaginary = format_real(part, bytes + width_of(part));
            return format_real(part, bytes) + (imaginary.starts_with('-') ? "" : "+") + imaginary + "j";
        }
        case NumberKind::boolean: return std::get<bool>(element_at(dtype, bytes)) ? "True" : "False";
        case NumberKind::signed_integer: return fmt::to_string(std::get<std::int64_t>(element_at(dtype, bytes)));
        default: return fmt::to_string(std::get<std::uint64_t>(element_at(dtype, bytes)));
    }
}

}  // namespace shardwright
