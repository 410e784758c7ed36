#include "core/engine/cpu_avx2.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/base/avx2.h"
#include "core/base/checked.h"

// NOLINTBEGIN(portability-simd-intrinsics, modernize-avoid-c-arrays): std::array drops a vector type's alignment.
namespace shardwright::avx2 {
namespace {

constexpr std::int64_t lanes = 8;
/// The sums of 6 rows of a strip take 12 of the 16 registers.
constexpr std::int64_t strip_width = 2 * lanes;
constexpr std::int64_t rows_at_once = 6;
/// The part of the right factor that is in use stays in the first-level cache.
constexpr std::int64_t panel_floats = 4096;

/// Copies columns of the right factor strip by strip. In place its rows would often be a power of two apart, and so
/// compete for the same lines of the cache.
SHARDWRIGHT_AVX2 void pack(const LowRankSum& sum, std::int64_t first, std::int64_t end, float* panel) {
    for (std::int64_t k = 0; k < sum.rank; ++k) {
        const float* from = sum.right + k * sum.right_stride;
        float* to = panel + k * strip_width;
        std::int64_t column = first;
        for (; column + strip_width <= end; column += strip_width, to += sum.rank * strip_width) {
            _mm256_storeu_ps(to, _mm256_loadu_ps(from + column));
            _mm256_storeu_ps(to + lanes, _mm256_loadu_ps(from + column + lanes));
        }
        if (column < end) std::fill(std::copy(from + column, from + end, to), to + strip_width, 0.0F);
    }
}

SHARDWRIGHT_AVX2 inline void add_scaled(__m256 sum, __m256 scale, float* into, std::int64_t count) {
    __m256 scaled = _mm256_mul_ps(sum, scale);
    asm("" : "+x"(scaled));  // Keeps the compiler from fusing this with the addition, which torch does not do either.
    if (count >= lanes) {
        _mm256_storeu_ps(into, _mm256_add_ps(_mm256_loadu_ps(into), scaled));
        return;
    }
    const __m256i mask =
        _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    _mm256_maskstore_ps(into, mask, _mm256_add_ps(_mm256_maskload_ps(into, mask), scaled));
}

template <std::int64_t Rows>
SHARDWRIGHT_AVX2 void add_rows(LowRankSum sum, std::int64_t top, std::int64_t first, std::int64_t end,
                               const float* panel) {
    const float* left = sum.left + top * sum.left_stride;
    for (std::int64_t column = first; column < end; column += strip_width) {
        __m256 low[Rows] = {};
        __m256 high[Rows] = {};
        for (std::int64_t k = 0; k < sum.rank; ++k, panel += strip_width) {
            const __m256 right_low = _mm256_loadu_ps(panel);
            const __m256 right_high = _mm256_loadu_ps(panel + lanes);
#pragma GCC unroll 6
            for (std::int64_t row = 0; row < Rows; ++row) {
                const __m256 factor = _mm256_set1_ps(left[row * sum.left_stride + k]);
                low[row] = _mm256_fmadd_ps(factor, right_low, low[row]);
                high[row] = _mm256_fmadd_ps(factor, right_high, high[row]);
            }
        }
        const __m256 scale = _mm256_set1_ps(sum.scale);
        const std::int64_t count = end - column;
#pragma GCC unroll 6
        for (std::int64_t row = 0; row < Rows; ++row) {
            float* into = sum.into + (top + row) * sum.into_stride + column;
            add_scaled(low[row], scale, into, count);
            if (count > lanes) add_scaled(high[row], scale, into + lanes, count - lanes);
        }
    }
}

struct Sums {
    __m256 before;
    __m256 update;
    __m256 error;
    __m256i unchanged;  ///< Counts down.
};

/// Gives eight bfloat16 codes, each in the low half of a lane.
SHARDWRIGHT_AVX2 inline __m256i round_eight(const std::byte* before_bytes, const float* exact_floats, Sums& sums) {
    const __m128i codes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(before_bytes));
    const __m256 before = _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(codes), 16));
    const __m256 exact = _mm256_loadu_ps(exact_floats);
    const __m256i bits = _mm256_castps_si256(exact);
    const __m256i is_odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    const __m256i rounded =
        _mm256_srli_epi32(_mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), is_odd), 16);
    const __m256 after = _mm256_castsi256_ps(_mm256_slli_epi32(rounded, 16));

    const __m256 update = _mm256_sub_ps(exact, before);
    const __m256 error = _mm256_sub_ps(after, exact);
    sums.before = _mm256_fmadd_ps(before, before, sums.before);
    sums.update = _mm256_fmadd_ps(update, update, sums.update);
    sums.error = _mm256_fmadd_ps(error, error, sums.error);
    sums.unchanged = _mm256_add_epi32(sums.unchanged, _mm256_castps_si256(_mm256_cmp_ps(after, before, _CMP_EQ_OQ)));
    return rounded;
}

SHARDWRIGHT_AVX2 double total_of(__m256 vector) {
    std::array<float, lanes> parts{};
    _mm256_storeu_ps(parts.data(), vector);
    double total = 0;
    for (const float part : parts) total += part;
    return total;
}

}  // namespace

void add_low_rank(const LowRankSum& sum) {
    const std::int64_t panel_width = round_up(divide_up(panel_floats, sum.rank), strip_width);
    std::vector<float> panel(static_cast<std::size_t>(panel_width * sum.rank));
    for (std::int64_t first = 0; first < sum.columns; first += panel_width) {
        const std::int64_t end = std::min(first + panel_width, sum.columns);
        pack(sum, first, end, panel.data());
        std::int64_t top = 0;
        for (; top + rows_at_once <= sum.rows; top += rows_at_once) {
            add_rows<rows_at_once>(sum, top, first, end, panel.data());
        }
        for (; top + 2 <= sum.rows; top += 2) add_rows<2>(sum, top, first, end, panel.data());
        if (top < sum.rows) add_rows<1>(sum, top, first, end, panel.data());
    }
}

SHARDWRIGHT_AVX2 bool round_bfloat16_update(const Rounding& rounding, UpdateSums& sums) {
    const Rounding block = rounding;  // A copy, which the stores below cannot be taken to change.
    Sums found{};
    for (std::int64_t i = 0; i < block.count; i += strip_width) {
        const __m256i low = round_eight(block.before + 2 * i, block.exact + i, found);
        const __m256i high = round_eight(block.before + 2 * (i + lanes), block.exact + i + lanes, found);
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(block.after + 2 * i),
                            _mm256_permute4x64_epi64(_mm256_packus_epi32(low, high), 0b11'01'10'00));
    }
    const double error = total_of(found.error);
    if (!std::isfinite(error)) return false;
    const auto changed = block.count + static_cast<std::int64_t>(total_of(_mm256_cvtepi32_ps(found.unchanged)));
    sums += {total_of(found.before), total_of(found.update), error, changed, block.count};
    return true;
}

}  // namespace shardwright::avx2
// NOLINTEND(portability-simd-intrinsics, modernize-avoid-c-arrays)

#endif
