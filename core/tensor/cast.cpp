#include "core/tensor/cast.h"

#include <algorithm>
#include <array>
#include <span>

#include "core/base/error.h"
#include "core/base/little_endian.h"
#include "core/tensor/float_formats.h"

// The loops below are compiled twice, and the AVX2 copy is chosen at run time.
#if defined(__x86_64__) && !defined(__clang__)
#define SHARDWRIGHT_VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define SHARDWRIGHT_VECTORIZED
#endif

namespace shardwright {
namespace {

/// Every cast goes through a block of float32 that stays in the first-level cache.
constexpr std::int64_t block_length = 2048;

template <typename Format>
SHARDWRIGHT_VECTORIZED void decode_block(const std::byte* source, std::span<float> block) {
    using Bits = typename Format::Bits;
    for (std::size_t i = 0; i < block.size(); ++i) block[i] = Format::decode(load<Bits>(source + i * sizeof(Bits)));
}

template <typename Format, typename... Options>
SHARDWRIGHT_VECTORIZED int encode_block(std::span<const float> block, std::byte* target, Options... options) {
    int overflows = 0;
    for (std::size_t i = 0; i < block.size(); ++i) {
        overflows += Format::overflows(block[i]) ? 1 : 0;
        store(target + i * sizeof(typename Format::Bits), Format::encode(block[i], options...));
    }
    return overflows;
}

SHARDWRIGHT_VECTORIZED int narrow_doubles(const std::byte* source, std::span<float> block) {
    int overflows = 0;
    for (std::size_t i = 0; i < block.size(); ++i) {
        const auto code = load<Float64::Bits>(source + i * sizeof(double));
        block[i] = Float64::decode(code);
        overflows += Float64::exceeds_float32(code) ? 1 : 0;
    }
    return overflows;
}

int decode(DType from, const std::byte* source, std::span<float> block) {
    switch (from) {
        case DType::float64: return narrow_doubles(source, block);
        case DType::float32: std::memcpy(block.data(), source, block.size_bytes()); return 0;
        case DType::float16: decode_block<Float16>(source, block); return 0;
        case DType::bfloat16: decode_block<BFloat16>(source, block); return 0;
        case DType::float8_e4m3fn: decode_block<Float8E4M3>(source, block); return 0;
        case DType::float8_e5m2: decode_block<Float8E5M2>(source, block); return 0;
        case DType::float8_e4m3fnuz: decode_block<Float8E4M3Fnuz>(source, block); return 0;
        case DType::float8_e5m2fnuz: decode_block<Float8E5M2Fnuz>(source, block); return 0;
        case DType::float8_e8m0fnu: decode_block<Float8E8M0>(source, block); return 0;
        default: throw Error(ErrorKind::unsupported, "cannot cast from {}", name_of(from));
    }
}

int encode(DType from, DType to, std::span<const float> block, std::byte* target) {
    switch (to) {
        case DType::float64:
            for (std::size_t i = 0; i < block.size(); ++i)
                store(target + i * sizeof(double), Float64::encode(block[i]));
            return 0;
        case DType::float32: std::memcpy(target, block.data(), block.size_bytes()); return 0;
        case DType::float16: return encode_block<Float16>(block, target);
        case DType::bfloat16: return encode_block<BFloat16>(block, target, BFloat16::nan_from(width_of(from)));
        case DType::float8_e4m3fn: return encode_block<Float8E4M3>(block, target);
        case DType::float8_e5m2: return encode_block<Float8E5M2>(block, target);
        case DType::float8_e4m3fnuz: return encode_block<Float8E4M3Fnuz>(block, target);
        case DType::float8_e5m2fnuz: return encode_block<Float8E5M2Fnuz>(block, target);
        default: throw Error(ErrorKind::unsupported, "cannot cast to {}", name_of(to));
    }
}

}  // namespace

bool is_cast_target(DType dtype) {
    return kind_of(dtype) == NumberKind::floating && dtype != DType::float8_e8m0fnu;
}

std::int64_t cast_floats(DType from, DType to, const std::byte* source, std::byte* target, std::int64_t count) {
    if (from == to) {
        std::copy_n(source, count * width_of(from), target);
        return 0;
    }
    std::int64_t overflows = 0;
    std::array<float, block_length> storage;
    for (std::int64_t done = 0; done < count; done += block_length) {
        const std::span block(storage.data(), static_cast<std::size_t>(std::min(block_length, count - done)));
        overflows += decode(from, source + done * width_of(from), block);
        overflows += encode(from, to, block, target + done * width_of(to));
    }
    return overflows;
}

}  // namespace shardwright
