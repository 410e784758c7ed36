#include "core/analysis/checks/finite_scan.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/base/avx2.h"
#include "core/engine/device.h"
#include "core/tensor/precision.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace shardwright::checks {
namespace {

FiniteScan from_summary(const Device& device, Elements elements, std::int64_t count) {
    const Summary summary = device.reductions().summarize(elements, count);
    FiniteScan finite_scan{summary.count, summary.nans, summary.infinities};
    if (summary.finite() == 0) return finite_scan;
    finite_scan.peak = std::max(-summary.min, summary.max);
    finite_scan.squares = summary.spread + static_cast<Wide>(summary.finite()) * summary.mean * summary.mean;
    return finite_scan;
}

#if defined(__x86_64__)

/// The bytes that one turn of a loop takes, and that one block does. A block stays in the first-level cache.
constexpr std::int64_t turn_bytes = 128;
constexpr std::int64_t block_bytes = 16 * kibibyte;

SHARDWRIGHT_AVX2 inline __m256i vector_at(const std::byte* data) {
    return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(data));
}

/// Without their signs, the bits of floats are in the order of their magnitudes, with infinity and NaN on top.
template <DType Type>
SHARDWRIGHT_AVX2 float peak_of(const std::byte* data, std::int64_t bytes) {
    constexpr bool is_wide = Type == DType::float32;
    const __m256i magnitude = is_wide ? _mm256_set1_epi32(0x7fffffff) : _mm256_set1_epi16(0x7fff);
    __m256i peaks = _mm256_setzero_si256();
#pragma GCC unroll 4
    for (std::int64_t at = 0; at < bytes; at += 32) {
        const __m256i bits = vector_at(data + at) & magnitude;
        peaks = is_wide ? _mm256_max_epu32(peaks, bits) : _mm256_max_epu16(peaks, bits);
    }
    std::array<std::conditional_t<is_wide, std::uint32_t, std::uint16_t>, is_wide ? 8 : 16> lanes{};
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(lanes.data()), peaks);
    const std::uint32_t peak = std::ranges::max(lanes);
    if constexpr (Type == DType::float16) return _cvtsh_ss(static_cast<std::uint16_t>(peak));
    return std::bit_cast<float>(is_wide ? peak : peak << 16);
}

/// `sums` plus the squares of the numbers in 32 bytes, each times `scale`.
template <DType Type>
SHARDWRIGHT_AVX2 inline __m256 add_squares(__m256 sums, const std::byte* data, __m256 scale) {
    const __m256i bits = vector_at(data);
    if constexpr (Type == DType::float32) {
        const __m256 numbers = _mm256_castsi256_ps(bits) * scale;
        return _mm256_fmadd_ps(numbers, numbers, sums);
    }
    constexpr bool is_half = Type == DType::float16;
    const __m256 some = scale * (is_half ? _mm256_cvtph_ps(_mm256_castsi256_si128(bits))
                                         : _mm256_castsi256_ps(_mm256_slli_epi32(bits, 16)));
    const __m256 others = scale * (is_half ? _mm256_cvtph_ps(_mm256_extracti128_si256(bits, 1))
                                           : _mm256_castsi256_ps(bits & _mm256_set1_epi32(-0x10000)));
    return _mm256_fmadd_ps(some, some, _mm256_fmadd_ps(others, others, sums));
}

/// The numbers are brought near 1 first, since the squares of Adam's second moments are too small for a float.
template <DType Type>
SHARDWRIGHT_AVX2 Wide squares_of(const std::byte* data, std::int64_t bytes, float peak) {
    const float factor = std::ldexp(1.0F, -std::clamp(std::ilogb(peak), -126, 126));
    const __m256 scale = _mm256_set1_ps(factor);
    __m256 first = _mm256_setzero_ps();
    __m256 second = first;
    __m256 third = first;
    __m256 fourth = first;
    for (std::int64_t at = 0; at < bytes; at += turn_bytes) {
        first = add_squares<Type>(first, data + at, scale);
        second = add_squares<Type>(second, data + at + 32, scale);
        third = add_squares<Type>(third, data + at + 64, scale);
        fourth = add_squares<Type>(fourth, data + at + 96, scale);
    }
    const __m256 sums = (first + second) + (third + fourth);
    double total = 0;
    for (int lane = 0; lane < 8; ++lane) total += sums[lane];
    return total / factor / factor;
}

/// Screens as many elements from the start as are finite and fill whole turns.
template <DType Type>
FiniteScan screen_finite(const std::byte* data, std::int64_t count) {
    const std::int64_t width = width_of(Type);
    const std::int64_t bytes = count * width / turn_bytes * turn_bytes;
    FiniteScan finite_scan;
    for (std::int64_t at = 0; at < bytes; at += block_bytes) {
        const std::int64_t length = std::min(block_bytes, bytes - at);
        const float peak = peak_of<Type>(data + at, length);
        if (!std::isfinite(peak)) break;
        finite_scan.merge({length / width, 0, 0, peak, peak > 0 ? squares_of<Type>(data + at, length, peak) : 0});
    }
    return finite_scan;
}

FiniteScan screen_quickly(Elements elements, std::int64_t count) {
    if (!has_avx2()) return {};
    switch (elements.dtype) {
        case DType::float32: return screen_finite<DType::float32>(elements.data, count);
        case DType::float16: return screen_finite<DType::float16>(elements.data, count);
        case DType::bfloat16: return screen_finite<DType::bfloat16>(elements.data, count);
        default: return {};
    }
}

#else

FiniteScan screen_quickly(Elements /*elements*/, std::int64_t /*count*/) {
    return {};
}

#endif

}  // namespace

void FiniteScan::merge(const FiniteScan& other) {
    count += other.count;
    nans += other.nans;
    infinities += other.infinities;
    peak = std::max(peak, other.peak);
    squares += other.squares;
}

Statistics FiniteScan::statistics(DType dtype) const {
    Statistics numbers;
    numbers.count = count;
    numbers.nans = nans;
    numbers.infinities = infinities;
    numbers.norm = static_cast<double>(std::sqrt(squares));
    if (peak < precision_of(dtype).least_normal) (peak == 0 ? numbers.zeros : numbers.subnormals) = numbers.finite();
    return numbers;
}

FiniteScan screen(const Device& device, Elements elements, std::int64_t count) {
    FiniteScan finite_scan = &device == &cpu_device() ? screen_quickly(elements, count) : FiniteScan();
    const std::int64_t done = finite_scan.count;
    if (done < count) finite_scan.merge(from_summary(device, elements.from(done), count - done));
    return finite_scan;
}

}  // namespace shardwright::checks
