#include "core/tensor/dtype.h"

#include <array>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

struct Traits {
    DType dtype;
    std::string_view name;
    std::string_view short_name;
    std::int64_t width;
    NumberKind kind;
};

constexpr auto all_traits = std::to_array<Traits>({
    {DType::float64, "float64", "f64", 8, NumberKind::floating},
    {DType::float32, "float32", "f32", 4, NumberKind::floating},
    {DType::float16, "float16", "f16", 2, NumberKind::floating},
    {DType::bfloat16, "bfloat16", "bf16", 2, NumberKind::floating},
    {DType::float8_e4m3fn, "float8_e4m3fn", "e4m3", 1, NumberKind::floating},
    {DType::float8_e5m2, "float8_e5m2", "e5m2", 1, NumberKind::floating},
    {DType::float8_e4m3fnuz, "float8_e4m3fnuz", "e4m3uz", 1, NumberKind::floating},
    {DType::float8_e5m2fnuz, "float8_e5m2fnuz", "e5m2uz", 1, NumberKind::floating},
    {DType::float8_e8m0fnu, "float8_e8m0fnu", "e8m0", 1, NumberKind::floating},
    {DType::float4_e2m1fn_x2, "float4_e2m1fn_x2", "f4x2", 1, NumberKind::packed},
    {DType::int64, "int64", "i64", 8, NumberKind::signed_integer},
    {DType::int32, "int32", "i32", 4, NumberKind::signed_integer},
    {DType::int16, "int16", "i16", 2, NumberKind::signed_integer},
    {DType::int8, "int8", "i8", 1, NumberKind::signed_integer},
    {DType::uint64, "uint64", "u64", 8, NumberKind::unsigned_integer},
    {DType::uint32, "uint32", "u32", 4, NumberKind::unsigned_integer},
    {DType::uint16, "uint16", "u16", 2, NumberKind::unsigned_integer},
    {DType::uint8, "uint8", "u8", 1, NumberKind::unsigned_integer},
    {DType::boolean, "bool", "bool", 1, NumberKind::boolean},
    {DType::complex32, "complex32", "c32", 4, NumberKind::complex},
    {DType::complex64, "complex64", "c64", 8, NumberKind::complex},
    {DType::complex128, "complex128", "c128", 16, NumberKind::complex},
});

constexpr bool is_in_enum_order() {
    for (std::size_t i = 0; i < all_traits.size(); ++i) {
        if (static_cast<std::size_t>(all_traits[i].dtype) != i) return false;
    }
    return true;
}
static_assert(is_in_enum_order());

constexpr auto nicknames = std::to_array<std::pair<std::string_view, DType>>({
    {"fp64", DType::float64},
    {"double", DType::float64},
    {"fp32", DType::float32},
    {"float", DType::float32},
    {"fp16", DType::float16},
    {"half", DType::float16},
});

const Traits& traits_of(DType dtype) {
    return all_traits[static_cast<std::size_t>(dtype)];
}

}  // namespace

std::string_view name_of(DType dtype) {
    return traits_of(dtype).name;
}

std::string_view short_name_of(DType dtype) {
    return traits_of(dtype).short_name;
}

std::int64_t width_of(DType dtype) {
    return traits_of(dtype).width;
}

NumberKind kind_of(DType dtype) {
    return traits_of(dtype).kind;
}

DType component_of(DType dtype) {
    switch (dtype) {
        case DType::complex32: return DType::float16;
        case DType::complex64: return DType::float32;
        case DType::complex128: return DType::float64;
        default: return dtype;
    }
}

std::optional<DType> dtype_named(std::string_view name) {
    for (const Traits& traits : all_traits) {
        if (traits.name == name) return traits.dtype;
    }
    return std::nullopt;
}

DType parse_dtype(std::string_view text) {
    std::string name = lower_case(trim(text));
    if (name.starts_with("torch.")) name.erase(0, name.find('.') + 1);
    std::vector<std::string> known;
    for (const Traits& traits : all_traits) {
        if (traits.name == name || traits.short_name == name) return traits.dtype;
        known.emplace_back(traits.name);
    }
    for (const auto& [nickname, dtype] : nicknames) {
        if (nickname == name) return dtype;
    }
    throw Error(ErrorKind::usage,
                "'{}' is not a dtype.{} Weights are cast to bfloat16, float16 or float32; float8_e4m3fn and smaller "
                "types need scales.",
                text, suggestion(name, known));
}

}  // namespace shardwright
