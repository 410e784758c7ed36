#include "core/engine/cpu_kernels.h"

#if defined(__x86_64__)

// GCC 12 takes the operands that these intrinsics leave undefined on purpose for a fault (GCC bug 105593).
#pragma GCC diagnostic push
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#pragma GCC diagnostic ignored "-Wuninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop

#include <bit>
#include <cmath>
#include <cstring>

#define SHARDWRIGHT_AVX512 __attribute__((target("avx512f,avx512dq,popcnt")))

namespace shardwright::cpu {
namespace {

constexpr std::int64_t wide_lanes = 16;

template <DType Type>
SHARDWRIGHT_AVX512 inline __m512 load_sixteen(const std::byte* data, std::int64_t position) {
    if constexpr (Type == DType::float32) {
        return _mm512_loadu_ps(data + 4 * position);
    } else {
        const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(data + 2 * position));
        if constexpr (Type == DType::float16) return _mm512_cvtph_ps(halves);
        return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16));
    }
}

/// What eight lanes have seen.
struct LaneTotals {
    __m512d max_gaps, gap_squares, left_squares, right_squares;

    SHARDWRIGHT_AVX512 void add(__m256 left_floats, __m256 right_floats) {
        constexpr int larger_magnitude = 0b1011;
        const __m512d left = _mm512_cvtps_pd(left_floats);
        const __m512d right = _mm512_cvtps_pd(right_floats);
        const __m512d gaps = left - right;
        max_gaps = _mm512_range_pd(max_gaps, gaps, larger_magnitude);
        gap_squares = _mm512_fmadd_pd(gaps, gaps, gap_squares);
        left_squares = _mm512_fmadd_pd(left, left, left_squares);
        right_squares = _mm512_fmadd_pd(right, right, right_squares);
    }
};

template <DType Type>
SHARDWRIGHT_AVX512 std::optional<Difference> compare_bits(const std::byte* lefts, const std::byte* rights,
                                                          std::int64_t count, std::byte* marks) {
    LaneTotals low{}, high{};
    std::int64_t differing = 0;
    for (std::int64_t i = 0; i < count; i += wide_lanes) {
        const __m512 left = load_sixteen<Type>(lefts, i);
        const __m512 right = load_sixteen<Type>(rights, i);
        low.add(_mm512_castps512_ps256(left), _mm512_castps512_ps256(right));
        high.add(_mm512_extractf32x8_ps(left, 1), _mm512_extractf32x8_ps(right, 1));
        const std::uint16_t differs = _mm512_cmpneq_epi32_mask(_mm512_castps_si512(left), _mm512_castps_si512(right));
        std::memcpy(marks + i / 8, &differs, sizeof differs);
        differing += std::popcount(differs);
    }
    const double gap_squares = _mm512_reduce_add_pd(low.gap_squares + high.gap_squares);
    if (!std::isfinite(gap_squares)) return std::nullopt;
    Difference difference;
    difference.differing = differing;
    difference.max_gap = _mm512_reduce_max_pd(_mm512_max_pd(low.max_gaps, high.max_gaps));
    difference.gap_squares = gap_squares;
    difference.left_squares = _mm512_reduce_add_pd(low.left_squares + high.left_squares);
    difference.right_squares = _mm512_reduce_add_pd(low.right_squares + high.right_squares);
    return difference;
}

std::optional<Difference> compare_widely(Elements left, Elements right, std::int64_t count, const Criterion& criterion,
                                         std::byte* marks) {
    if (!criterion.tolerance && count % wide_lanes == 0) {
        if (left.dtype == DType::bfloat16) return compare_bits<DType::bfloat16>(left.data, right.data, count, marks);
        if (left.dtype == DType::float16) return compare_bits<DType::float16>(left.data, right.data, count, marks);
        if (left.dtype == DType::float32) return compare_bits<DType::float32>(left.data, right.data, count, marks);
    }
    return avx2_kernels()->compare(left, right, count, criterion, marks);
}

}  // namespace

const FastKernels* widest_kernels() {
    const FastKernels* avx2 = avx2_kernels();
    if (avx2 == nullptr || !__builtin_cpu_supports("avx512dq")) return avx2;
    static const FastKernels kernels{avx2->survey, avx2->spread, compare_widely};
    return &kernels;
}

}  // namespace shardwright::cpu

#else

const shardwright::cpu::FastKernels* shardwright::cpu::widest_kernels() {
    return nullptr;
}

#endif
