#include "core/engine/cpu_numbers.h"

#include <array>

#include "core/base/little_endian.h"
#include "core/tensor/cast.h"
#include "core/tensor/float_formats.h"

namespace shardwright::cpu {
namespace {

template <typename Stored>
void convert(const std::byte* data, std::span<float> into) {
    for (std::size_t i = 0; i < into.size(); ++i) into[i] = load<Stored>(data + i * sizeof(Stored));
}

template <typename Stored, typename Decode>
void convert(const std::byte* data, std::span<Parts> into, Decode parts_of) {
    for (std::size_t i = 0; i < into.size(); ++i) into[i] = parts_of(load<Stored>(data + i * sizeof(Stored)));
}

Wide e2m1_number(unsigned code) {
    constexpr std::array<float, 8> magnitudes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
    return (code & 8) != 0 ? -magnitudes[code & 7] : magnitudes[code & 7];
}

}  // namespace

bool fits_float(DType dtype) {
    return dtype == DType::float32 || (width_of(dtype) <= 2 && kind_of(dtype) != NumberKind::packed);
}

void decode(Elements elements, std::span<float> into) {
    switch (elements.dtype) {
        case DType::int16: convert<std::int16_t>(elements.data, into); break;
        case DType::uint16: convert<std::uint16_t>(elements.data, into); break;
        case DType::int8: convert<std::int8_t>(elements.data, into); break;
        case DType::uint8:
        case DType::boolean: convert<std::uint8_t>(elements.data, into); break;
        default:
            cast_floats(elements.dtype, DType::float32, elements.data, std::as_writable_bytes(into).data(),
                        std::ssize(into));
    }
}

void decode(Elements elements, std::span<Parts> into) {
    const auto real = [](auto number) { return Parts{static_cast<Wide>(number)}; };
    const auto complex = [](auto pair) { return Parts{pair[0], pair[1]}; };
    const auto halves = [](auto pair) { return Parts{Float16::decode(pair[0]), Float16::decode(pair[1])}; };
    const auto nibbles = [](unsigned byte) { return Parts{e2m1_number(byte), e2m1_number(byte >> 4)}; };
    const std::byte* data = elements.data;
    switch (elements.dtype) {
        case DType::float64: convert<double>(data, into, real); break;
        case DType::int64: convert<std::int64_t>(data, into, real); break;
        case DType::uint64: convert<std::uint64_t>(data, into, real); break;
        case DType::int32: convert<std::int32_t>(data, into, real); break;
        case DType::uint32: convert<std::uint32_t>(data, into, real); break;
        case DType::complex128: convert<std::array<double, 2>>(data, into, complex); break;
        case DType::complex64: convert<std::array<float, 2>>(data, into, complex); break;
        case DType::complex32: convert<std::array<std::uint16_t, 2>>(data, into, halves); break;
        case DType::float4_e2m1fn_x2: convert<std::uint8_t>(data, into, nibbles); break;
        default:
            for (std::int64_t i = 0; i < std::ssize(into); ++i) {
                float number = 0;
                decode(elements.from(i), {&number, 1});
                into[i] = {number};
            }
    }
}

}  // namespace shardwright::cpu
