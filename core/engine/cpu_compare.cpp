#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/engine/cpu_kernels.h"
#include "core/engine/cpu_numbers.h"

namespace shardwright::cpu {
namespace {

/// How `compare_block` computes with the dtypes that fit a float.
struct FloatArithmetic {
    using Decoded = float;
    using Number = double;
    using Real = double;

    static double scaled(float number, double factor) { return number * factor; }
    static double gap(double a, double b) { return a - b; }
    static double square(double number) { return number * number; }
    static double size(double number) { return std::abs(number); }
    static bool is_finite(double number) { return std::isfinite(number); }
    static bool is_nan(double number) { return std::isnan(number); }
    static bool are_equal(double a, double b) { return a == b; }
};

/// And with any dtypes.
struct WideArithmetic {
    using Decoded = Parts;
    using Number = Parts;
    using Real = Wide;

    bool is_packed;

    static Parts scaled(Parts number, double factor) { return {number.first * factor, number.second * factor}; }
    static Parts gap(Parts a, Parts b) { return {a.first - b.first, a.second - b.second}; }
    static Wide square(Parts number) { return number.first * number.first + number.second * number.second; }
    [[nodiscard]] Wide size(Parts number) const {
        if (!is_packed && number.second != 0) return std::sqrt(square(number));
        return std::max(std::abs(number.first), std::abs(number.second));
    }
    static bool is_finite(Parts number) { return std::isfinite(number.first) && std::isfinite(number.second); }
    static bool is_nan(Parts number) { return std::isnan(number.first) || std::isnan(number.second); }
    static bool are_equal(Parts a, Parts b) { return a.first == b.first && a.second == b.second; }
};

/// Counts a pair that is not finite on both sides. Returns whether its numbers differ.
template <typename Math>
bool count_non_finite(typename Math::Number left, typename Math::Number right, std::int64_t position,
                      Difference& difference) {
    if (Math::is_finite(left) || Math::is_finite(right)) {
        LoneNonFinite& lone = Math::is_finite(left) ? difference.right : difference.left;
        ++(Math::is_nan(left) || Math::is_nan(right) ? lone.nans : lone.infinities);
        lone.first = std::min(lone.first, position);
    } else {
        ++difference.both_non_finite;
        if ((Math::is_nan(left) && Math::is_nan(right)) || Math::are_equal(left, right)) return false;
    }
    difference.non_finite_gap = Math::is_nan(left) || Math::is_nan(right) || std::isnan(difference.non_finite_gap)
                                    ? std::numeric_limits<double>::quiet_NaN()
                                    : std::numeric_limits<double>::infinity();
    return true;
}

/// A stretch of both sides, which starts at `position` in the tile. That is a multiple of 8.
struct Block {
    Elements left;
    Elements right;
    std::int64_t position;
    std::int64_t count;
    std::byte* marks;
};

template <typename Math>
Difference compare_block(const Math& math, const Block& block, const Criterion& criterion) {
    std::vector<typename Math::Decoded> lefts(block.count);
    std::vector<typename Math::Decoded> rights(block.count);
    decode(block.left, lefts);
    decode(block.right, rights);
    const Tolerance tolerance = criterion.tolerance.value_or(Tolerance{});
    const std::int64_t width = width_of(block.left.dtype);
    const bool checks_bits =
        !criterion.tolerance && std::memcmp(block.left.data, block.right.data, block.count * width) != 0;
    std::fill_n(block.marks, (block.count + 7) / 8, std::byte{0});

    Difference difference;
    typename Math::Real max_gap = 0, gap_squares = 0, left_squares = 0, right_squares = 0;
    for (std::int64_t i = 0; i < block.count; ++i) {
        const typename Math::Number left = Math::scaled(lefts[i], criterion.left_factor);
        const typename Math::Number right = rights[i];
        if (Math::is_finite(left)) left_squares += Math::square(left);
        if (Math::is_finite(right)) right_squares += Math::square(right);
        bool differs = false;
        if (Math::is_finite(left) && Math::is_finite(right)) {
            const auto gap = Math::gap(left, right);
            max_gap = std::max(max_gap, math.size(gap));
            gap_squares += Math::square(gap);
            differs = math.size(gap) > tolerance.absolute + tolerance.relative * math.size(right);
        } else {
            differs = count_non_finite<Math>(left, right, block.position + i, difference);
        }
        if (checks_bits && !differs) {
            differs = std::memcmp(block.left.data + i * width, block.right.data + i * width, width) != 0;
        }
        difference.differing += differs ? 1 : 0;
        block.marks[i / 8] |= static_cast<std::byte>(differs) << (i % 8);
    }
    difference.max_gap = max_gap;
    difference.gap_squares = gap_squares;
    difference.left_squares = left_squares;
    difference.right_squares = right_squares;
    return difference;
}

Difference compare_by_dtype(const FastKernels* fast, const Block& block, const Criterion& criterion) {
    if (!fits_float(block.left.dtype) || !fits_float(block.right.dtype)) {
        return compare_block(WideArithmetic{kind_of(block.left.dtype) == NumberKind::packed}, block, criterion);
    }
    if (fast != nullptr && block.count % FastKernels::lanes == 0) {
        if (auto found = fast->compare(block.left, block.right, block.count, criterion, block.marks)) return *found;
    }
    return compare_block(FloatArithmetic{}, block, criterion);
}

}  // namespace

Difference compare(const FastKernels* fast, Elements left, Elements right, std::int64_t count,
                   const Criterion& criterion, std::byte* marks) {
    Difference total;
    for (std::int64_t done = 0; done < count;) {
        std::int64_t length = std::min(block_length, count - done);
        if (length > FastKernels::lanes) length -= length % FastKernels::lanes;
        total.merge(
            compare_by_dtype(fast, {left.from(done), right.from(done), done, length, marks + done / 8}, criterion));
        done += length;
    }
    if (total.differing > 0) {
        const std::byte* marked = marks;
        while (*marked == std::byte{0}) ++marked;
        total.first = (marked - marks) * 8 + std::countr_zero(std::to_integer<unsigned>(*marked));
    }
    return total;
}

}  // namespace shardwright::cpu
