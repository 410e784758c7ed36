#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace shardwright {

/// Element types, under torch's names. As in torch, one element of `float4_e2m1fn_x2` is a byte that packs two numbers.
enum class DType : std::uint8_t {
    float64,
    float32,
    float16,
    bfloat16,
    float8_e4m3fn,
    float8_e5m2,
    float8_e4m3fnuz,
    float8_e5m2fnuz,
    float8_e8m0fnu,
    float4_e2m1fn_x2,
    int64,
    int32,
    int16,
    int8,
    uint64,
    uint32,
    uint16,
    uint8,
    boolean,
    complex32,
    complex64,
    complex128,
};

enum class NumberKind : std::uint8_t { floating, packed, signed_integer, unsigned_integer, boolean, complex };

/// "bfloat16"
[[nodiscard]] std::string_view name_of(DType dtype);
/// "bf16"
[[nodiscard]] std::string_view short_name_of(DType dtype);
/// Bytes in an element.
[[nodiscard]] std::int64_t width_of(DType dtype);
[[nodiscard]] NumberKind kind_of(DType dtype);

/// The type of the real and imaginary parts of a complex dtype; any other dtype is its own component.
[[nodiscard]] DType component_of(DType dtype);

/// The dtype with exactly this torch name.
[[nodiscard]] std::optional<DType> dtype_named(std::string_view name);

/// A dtype as people type it: "bfloat16", "BF16", "fp32", "torch.half".
[[nodiscard]] DType parse_dtype(std::string_view text);

}  // namespace shardwright
