#include "core/tensor/cast.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <span>

#include "core/base/avx2.h"
#include "core/base/error.h"
#include "core/base/little_endian.h"
#include "core/tensor/float_formats.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace shardwright {
namespace {

/// Every cast goes through a block of float32 that stays in the first-level cache.
constexpr std::int64_t block_length = 2048;

template <typename Format>
void decode_block(const std::byte* source, std::span<float> block) {
    using Bits = typename Format::Bits;
    for (std::size_t i = 0; i < block.size(); ++i) block[i] = Format::decode(load<Bits>(source + i * sizeof(Bits)));
}

template <typename Format, typename... Options>
int encode_block(std::span<const float> block, std::byte* target, Options... options) {
    int overflows = 0;
    for (std::size_t i = 0; i < block.size(); ++i) {
        overflows += Format::overflows(block[i]) ? 1 : 0;
        store(target + i * sizeof(typename Format::Bits), Format::encode(block[i], options...));
    }
    return overflows;
}

int narrow_doubles(const std::byte* source, std::span<float> block) {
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
            for (std::size_t i = 0; i < block.size(); ++i) {
                store(target + i * sizeof(double), Float64::encode(block[i]));
            }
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

template <auto Decode, auto Encode>
std::int64_t cast_with(DType from, DType to, const std::byte* source, std::byte* target, std::int64_t count) {
    if (from == to) {
        std::copy_n(source, count * width_of(from), target);
        return 0;
    }
    std::int64_t overflows = 0;
    std::array<float, block_length> storage;
    for (std::int64_t done = 0; done < count; done += block_length) {
        const std::span block(storage.data(), static_cast<std::size_t>(std::min(block_length, count - done)));
        overflows += Decode(from, source + done * width_of(from), block);
        overflows += Encode(from, to, block, target + done * width_of(to));
    }
    return overflows;
}

#ifdef __x86_64__

constexpr std::size_t lanes = 8;

// These two take in the loops above, which are thereby compiled a second time, for AVX2. float16 has instructions of
// its own.

[[gnu::flatten]] SHARDWRIGHT_AVX2 int decode_with_avx2(DType from, const std::byte* source, std::span<float> block) {
    std::size_t done = 0;
    for (; from == DType::float16 && done + lanes <= block.size(); done += lanes, source += 2 * lanes) {
        _mm256_storeu_ps(&block[done], _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source))));
    }
    return decode(from, source, block.subspan(done));
}

[[gnu::flatten]] SHARDWRIGHT_AVX2 int encode_with_avx2(DType from, DType to, std::span<const float> block,
                                                       std::byte* target) {
    constexpr float least_overflow = 65520;  // Halfway from the largest float16 to the next power of two.
    int overflows = 0;
    std::size_t done = 0;
    for (; to == DType::float16 && done + lanes <= block.size(); done += lanes, target += 2 * lanes) {
        const __m256 numbers = _mm256_loadu_ps(&block[done]);
        _mm_storeu_si128(reinterpret_cast<__m128i*>(target), _mm256_cvtps_ph(numbers, _MM_FROUND_TO_NEAREST_INT));
        const __m256 sizes = _mm256_andnot_ps(_mm256_set1_ps(-0.0F), numbers);
        const __m256 is_beyond = _mm256_and_ps(_mm256_cmp_ps(sizes, _mm256_set1_ps(least_overflow), _CMP_GE_OQ),
                                               _mm256_cmp_ps(sizes, _mm256_set1_ps(INFINITY), _CMP_LT_OQ));
        overflows += std::popcount(static_cast<unsigned>(_mm256_movemask_ps(is_beyond)));
    }
    return overflows + encode(from, to, block.subspan(done), target);
}

#endif

}  // namespace

bool is_cast_target(DType dtype) {
    return kind_of(dtype) == NumberKind::floating && dtype != DType::float8_e8m0fnu;
}

std::int64_t cast_floats(DType from, DType to, const std::byte* source, std::byte* target, std::int64_t count) {
#ifdef __x86_64__
    if (has_avx2()) return cast_with<decode_with_avx2, encode_with_avx2>(from, to, source, target, count);
#endif
    return portable_cast_floats(from, to, source, target, count);
}

std::int64_t portable_cast_floats(DType from, DType to, const std::byte* source, std::byte* target,
                                  std::int64_t count) {
    return cast_with<decode, encode>(from, to, source, target, count);
}

}  // namespace shardwright
