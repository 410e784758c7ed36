#include "core/engine/cpu_kernels.h"

#if defined(__x86_64__)

#include <immintrin.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/base/avx2.h"
#include "core/engine/cpu_numbers.h"

namespace shardwright::cpu {
namespace {

/// Eight doubles.
struct Doubles {
    __m256d low;
    __m256d high;
};

SHARDWRIGHT_AVX2 inline Doubles widened(__m256 floats) {
    return {_mm256_cvtps_pd(_mm256_castps256_ps128(floats)), _mm256_cvtps_pd(_mm256_extractf128_ps(floats, 1))};
}

SHARDWRIGHT_AVX2 inline __m256d absolute(__m256d numbers) {
    return _mm256_andnot_pd(_mm256_set1_pd(-0.0), numbers);
}

SHARDWRIGHT_AVX2 inline void add_squares(Doubles& sums, const Doubles& numbers) {
    sums = {_mm256_fmadd_pd(numbers.low, numbers.low, sums.low),
            _mm256_fmadd_pd(numbers.high, numbers.high, sums.high)};
}

SHARDWRIGHT_AVX2 inline double total_of(const Doubles& sums) {
    const __m256d four = sums.low + sums.high;
    return (four[0] + four[1]) + (four[2] + four[3]);
}

SHARDWRIGHT_AVX2 inline int count_true(__m256 conditions) {
    return std::popcount(static_cast<unsigned>(_mm256_movemask_ps(conditions)));
}

SHARDWRIGHT_AVX2 inline void store_integers(std::int32_t* to, __m256d numbers) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvttpd_epi32(numbers));
}

SHARDWRIGHT_AVX2 bool survey(std::span<const float> numbers, float least_normal, Summary& summary, Wide& total) {
    __m256 min = _mm256_set1_ps(INFINITY);
    __m256 max = -min;
    Doubles sums{};
    int zeros = 0;
    int small = 0;
    for (std::size_t i = 0; i < numbers.size(); i += FastKernels::lanes) {
        const __m256 eight = _mm256_loadu_ps(&numbers[i]);
        const __m256 sizes = _mm256_andnot_ps(_mm256_set1_ps(-0.0F), eight);
        min = _mm256_min_ps(min, eight);
        max = _mm256_max_ps(max, eight);
        zeros += count_true(_mm256_cmp_ps(sizes, _mm256_setzero_ps(), _CMP_EQ_OQ));
        small += count_true(_mm256_cmp_ps(sizes, _mm256_set1_ps(least_normal), _CMP_LT_OQ));
        const Doubles wide = widened(eight);
        sums = {sums.low + wide.low, sums.high + wide.high};
    }
    if (!std::isfinite(total_of(sums))) return false;
    total += total_of(sums);
    summary.zeros += zeros;
    summary.subnormals += least_normal > 0 ? small - zeros : 0;
    for (int lane = 0; lane < FastKernels::lanes; ++lane) {
        summary.min = std::min<Wide>(summary.min, min[lane]);
        summary.max = std::max<Wide>(summary.max, max[lane]);
    }
    return true;
}

SHARDWRIGHT_AVX2 void spread(std::span<const float> numbers, Spreading& spreading) {
    const auto centre = static_cast<double>(spreading.centre);
    const auto bins_per_unit = static_cast<double>(spreading.bins_per_unit);
    const auto first_bin = static_cast<double>(spreading.first_bin);
    Doubles sums{};
    Doubles squares{};
    std::array<std::int32_t, block_length> bins;
    for (std::size_t i = 0; i < numbers.size(); i += FastKernels::lanes) {
        const Doubles wide = widened(_mm256_loadu_ps(&numbers[i]));
        const Doubles distances{wide.low - centre, wide.high - centre};
        sums = {sums.low + distances.low, sums.high + distances.high};
        add_squares(squares, distances);
        store_integers(&bins[i], _mm256_floor_pd(wide.low * bins_per_unit) - first_bin);
        store_integers(&bins[i + 4], _mm256_floor_pd(wide.high * bins_per_unit) - first_bin);
    }
    for (std::size_t i = 0; i < numbers.size(); i += spreading.counts.size()) {
        for (std::size_t row = 0; row < spreading.counts.size(); ++row) ++spreading.counts[row][bins[i + row]];
    }
    spreading.distances += total_of(sums);
    spreading.squared_distances += total_of(squares);
}

template <DType Type>
SHARDWRIGHT_AVX2 inline __m256 load_eight(const std::byte* data, std::int64_t position) {
    if constexpr (Type == DType::float32) {
        return _mm256_loadu_ps(reinterpret_cast<const float*>(data + 4 * position));
    } else {
        const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(data + 2 * position));
        if constexpr (Type == DType::float16) return _mm256_cvtph_ps(halves);
        return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
    }
}

SHARDWRIGHT_AVX2 inline unsigned beyond(const Tolerance& tolerance, __m256d gaps, __m256d rights) {
    const __m256d allowed = tolerance.absolute + tolerance.relative * absolute(rights);
    return static_cast<unsigned>(_mm256_movemask_pd(_mm256_cmp_pd(gaps, allowed, _CMP_GT_OQ)));
}

/// Finite numbers of one dtype have the same bits exactly if they have as floats.
template <DType Type, bool IsBitwise>
SHARDWRIGHT_AVX2 std::optional<Difference> compare_as(const std::byte* lefts, const std::byte* rights,
                                                      std::int64_t count, const Criterion& criterion,
                                                      std::byte* marks) {
    const Tolerance tolerance = criterion.tolerance.value_or(Tolerance{});
    const double factor = criterion.left_factor;
    Doubles max_gaps{}, gap_squares{}, left_squares{}, right_squares{};
    std::int64_t differing = 0;
    for (std::int64_t i = 0; i < count; i += FastKernels::lanes) {
        const __m256 left_floats = load_eight<Type>(lefts, i);
        const __m256 right_floats = load_eight<Type>(rights, i);
        Doubles left = widened(left_floats);
        if constexpr (!IsBitwise) left = {left.low * factor, left.high * factor};
        const Doubles right = widened(right_floats);
        const Doubles gaps{absolute(left.low - right.low), absolute(left.high - right.high)};
        max_gaps = {_mm256_max_pd(max_gaps.low, gaps.low), _mm256_max_pd(max_gaps.high, gaps.high)};
        add_squares(gap_squares, gaps);
        add_squares(left_squares, left);
        add_squares(right_squares, right);

        unsigned differs = 0;
        if constexpr (IsBitwise) {
            const __m256i same =
                _mm256_cmpeq_epi32(_mm256_castps_si256(left_floats), _mm256_castps_si256(right_floats));
            differs = 0xffU ^ static_cast<unsigned>(_mm256_movemask_ps(_mm256_castsi256_ps(same)));
        } else {
            differs = beyond(tolerance, gaps.low, right.low) | beyond(tolerance, gaps.high, right.high) << 4;
        }
        *marks++ = static_cast<std::byte>(differs);
        differing += std::popcount(differs);
    }
    if (!std::isfinite(total_of(gap_squares))) return std::nullopt;
    const __m256d four = _mm256_max_pd(max_gaps.low, max_gaps.high);
    Difference difference;
    difference.differing = differing;
    difference.max_gap = std::max({four[0], four[1], four[2], four[3]});
    difference.gap_squares = total_of(gap_squares);
    difference.left_squares = total_of(left_squares);
    difference.right_squares = total_of(right_squares);
    return difference;
}

template <DType Type>
constexpr auto* kernel_for(const Criterion& criterion) {
    return criterion.tolerance ? compare_as<Type, false> : compare_as<Type, true>;
}

std::optional<Difference> compare(Elements left, Elements right, std::int64_t count, const Criterion& criterion,
                                  std::byte* marks) {
    const auto are_both = [&](DType dtype) { return left.dtype == dtype && right.dtype == dtype; };
    const auto run = [&](auto* kernel) { return kernel(left.data, right.data, count, criterion, marks); };
    if (are_both(DType::bfloat16)) return run(kernel_for<DType::bfloat16>(criterion));
    if (are_both(DType::float16)) return run(kernel_for<DType::float16>(criterion));

    std::array<std::array<float, block_length>, 2> floats;
    for (std::size_t next = 0; Elements * side : {&left, &right}) {
        if (side->dtype == DType::float32) continue;
        const std::span block(floats[next++].data(), static_cast<std::size_t>(count));
        decode(*side, block);
        *side = {DType::float32, std::as_bytes(block).data()};
    }
    return run(kernel_for<DType::float32>(criterion));
}

}  // namespace

const FastKernels* avx2_kernels() {
    static constexpr FastKernels kernels{survey, spread, compare};
    return has_avx2() ? &kernels : nullptr;
}

}  // namespace shardwright::cpu

#else

const shardwright::cpu::FastKernels* shardwright::cpu::avx2_kernels() {
    return nullptr;
}

#endif
