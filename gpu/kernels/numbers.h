#pragma once

#include "core/tensor/float_formats.h"
#include "gpu/kernels/kernels.h"
#include "gpu/kernels/memory.h"

/// Loading, converting and storing the elements of the floating dtypes and of the integers that fit a float32.
/// The dtype is a run-time argument: all threads of a warp take the same branch, and one kernel serves every pair.
namespace shardwright::gpu {

/// `N` elements in registers: their codes or, once decoded, the bits of their float32. A float64 has no code here, as
/// it is rounded to float32 when it is loaded.
template <int N>
struct Codes {
    std::uint32_t of[N] = {};
};

using Group = Codes<group_size>;

SHARDWRIGHT_KERNEL_CODE int bytes_in(DType dtype) {
    switch (dtype) {
        case DType::float64: return 8;
        case DType::float32: return 4;
        case DType::float16:
        case DType::bfloat16:
        case DType::int16:
        case DType::uint16: return 2;
        default: return 1;
    }
}

SHARDWRIGHT_KERNEL_CODE std::uint32_t narrowed(std::uint64_t code, int& overflows) {
    overflows += Float64::exceeds_float32(code) ? 1 : 0;
    return bits_of(Float64::decode(code));
}

/// At any alignment.
SHARDWRIGHT_KERNEL_CODE std::uint32_t load_one(int width, const std::byte* from, int& overflows) {
    std::uint64_t code = 0;
    SHARDWRIGHT_DO_NOT_UNROLL
    for (int i = 0; i < width; ++i) code |= std::uint64_t{read<std::uint8_t>(from + i)} << (8 * i);
    return width == 8 ? narrowed(code, overflows) : static_cast<std::uint32_t>(code);
}

SHARDWRIGHT_KERNEL_CODE void store_one(int width, std::byte* to, std::uint32_t code) {
    const std::uint64_t stored = width == 8 ? Float64::encode(float_of(code)) : code;
    SHARDWRIGHT_DO_NOT_UNROLL
    for (int i = 0; i < width; ++i) write(to + i, static_cast<std::uint8_t>(stored >> (8 * i)));
}

/// How a group of elements that are `Width` bytes wide lies in words, and those in vectors.
template <int Width>
struct Packing {
    static constexpr int bytes = Width * group_size < vector_bytes ? Width * group_size : vector_bytes;
    static constexpr int elements = bytes / Width;
    using Vector = Words<bytes>;
};

template <int Width>
SHARDWRIGHT_KERNEL_CODE Group load_vectors(const std::byte* from, int& overflows) {
    using Packed = Packing<Width>;
    Group group;
    SHARDWRIGHT_UNROLL
    for (std::ptrdiff_t first = 0; first < group_size; first += Packed::elements) {
        const auto vector = read<typename Packed::Vector>(from + first * Width);
        SHARDWRIGHT_UNROLL
        for (int i = 0; i < Packed::elements; ++i) {
            const int word = i * Width / 4;
            if constexpr (Width == 8) {
                group.of[first + i] =
                    narrowed(std::uint64_t{vector.word[word + 1]} << 32 | vector.word[word], overflows);
            } else {
                group.of[first + i] = vector.word[word] >> (8 * (i * Width % 4)) & UINT32_MAX >> (32 - 8 * Width);
            }
        }
    }
    return group;
}

template <int Width>
SHARDWRIGHT_KERNEL_CODE void store_vectors(std::byte* to, const Group& group) {
    using Packed = Packing<Width>;
    SHARDWRIGHT_UNROLL
    for (std::ptrdiff_t first = 0; first < group_size; first += Packed::elements) {
        typename Packed::Vector vector{};
        SHARDWRIGHT_UNROLL
        for (int i = 0; i < Packed::elements; ++i) {
            const int word = i * Width / 4;
            if constexpr (Width == 8) {
                const std::uint64_t code = Float64::encode(float_of(group.of[first + i]));
                vector.word[word] = static_cast<std::uint32_t>(code);
                vector.word[word + 1] = static_cast<std::uint32_t>(code >> 32);
            } else {
                vector.word[word] |= group.of[first + i] << (8 * (i * Width % 4));
            }
        }
        write(to + first * Width, vector);
    }
}

/// The group at an aligned address, of which `available` elements exist. The others are 0.
SHARDWRIGHT_KERNEL_CODE Group load_group(int width, const std::byte* from, std::int64_t available, int& overflows) {
    if (available < group_size) {
        Group group;
        SHARDWRIGHT_UNROLL
        for (std::ptrdiff_t i = 0; i < group_size; ++i) {
            if (i < available) group.of[i] = load_one(width, from + i * width, overflows);
        }
        return group;
    }
    switch (width) {
        case 1: return load_vectors<1>(from, overflows);
        case 2: return load_vectors<2>(from, overflows);
        case 4: return load_vectors<4>(from, overflows);
        default: return load_vectors<8>(from, overflows);
    }
}

SHARDWRIGHT_KERNEL_CODE void store_group(int width, std::byte* to, std::int64_t available, const Group& group) {
    if (available < group_size) {
        SHARDWRIGHT_UNROLL
        for (std::ptrdiff_t i = 0; i < group_size; ++i) {
            if (i < available) store_one(width, to + i * width, group.of[i]);
        }
        return;
    }
    switch (width) {
        case 1: store_vectors<1>(to, group); break;
        case 2: store_vectors<2>(to, group); break;
        case 4: store_vectors<4>(to, group); break;
        default: store_vectors<8>(to, group); break;
    }
}

/// The group that starts at element `first` of `count`.
SHARDWRIGHT_KERNEL_CODE Group load_group(Numbers numbers, std::int64_t first, std::int64_t count) {
    const int width = bytes_in(numbers.dtype);
    int overflows = 0;
    return load_group(width, numbers.data + first * width, count - first, overflows);
}

template <typename Integer>
struct SmallInteger {
    using Bits = Integer;

    SHARDWRIGHT_KERNEL_CODE static float decode(Integer code) { return code; }
};

template <typename Format, int N>
SHARDWRIGHT_KERNEL_CODE Codes<N> decoded_as(Codes<N> codes) {
    SHARDWRIGHT_UNROLL
    for (int i = 0; i < N; ++i) codes.of[i] = bits_of(Format::decode(static_cast<typename Format::Bits>(codes.of[i])));
    return codes;
}

template <int N>
SHARDWRIGHT_KERNEL_CODE Codes<N> decoded(DType dtype, const Codes<N>& codes) {
    switch (dtype) {
        case DType::float16: return decoded_as<Float16>(codes);
        case DType::bfloat16: return decoded_as<BFloat16>(codes);
        case DType::float8_e4m3fn: return decoded_as<Float8E4M3>(codes);
        case DType::float8_e5m2: return decoded_as<Float8E5M2>(codes);
        case DType::float8_e4m3fnuz: return decoded_as<Float8E4M3Fnuz>(codes);
        case DType::float8_e5m2fnuz: return decoded_as<Float8E5M2Fnuz>(codes);
        case DType::float8_e8m0fnu: return decoded_as<Float8E8M0>(codes);
        case DType::int16: return decoded_as<SmallInteger<std::int16_t>>(codes);
        case DType::int8: return decoded_as<SmallInteger<std::int8_t>>(codes);
        case DType::uint16:
        case DType::uint8:
        case DType::boolean: return decoded_as<SmallInteger<std::uint16_t>>(codes);
        default: return codes;
    }
}

template <typename Format, int N, typename... Options>
SHARDWRIGHT_KERNEL_CODE Codes<N> encoded_as(Codes<N> floats, int& overflows, Options... options) {
    SHARDWRIGHT_UNROLL
    for (int i = 0; i < N; ++i) {
        overflows += Format::overflows(float_of(floats.of[i])) ? 1 : 0;
        floats.of[i] = Format::encode(float_of(floats.of[i]), options...);
    }
    return floats;
}

/// `floats` were decoded from elements of `from_width`.
template <int N>
SHARDWRIGHT_KERNEL_CODE Codes<N> encoded(DType dtype, int from_width, const Codes<N>& floats, int& overflows) {
    switch (dtype) {
        case DType::float16: return encoded_as<Float16>(floats, overflows);
        case DType::bfloat16: return encoded_as<BFloat16>(floats, overflows, BFloat16::nan_from(from_width));
        case DType::float8_e4m3fn: return encoded_as<Float8E4M3>(floats, overflows);
        case DType::float8_e5m2: return encoded_as<Float8E5M2>(floats, overflows);
        case DType::float8_e4m3fnuz: return encoded_as<Float8E4M3Fnuz>(floats, overflows);
        case DType::float8_e5m2fnuz: return encoded_as<Float8E5M2Fnuz>(floats, overflows);
        default: return floats;
    }
}

}  // namespace shardwright::gpu
