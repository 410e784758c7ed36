#pragma once

#include "gpu/kernels/numbers.h"

/// The bodies of the kernels for statistics and comparison.
namespace shardwright::gpu {

template <typename Kernel>
SHARDWRIGHT_KERNEL_CODE void run(const FoldKernel<Kernel>& kernel, std::int64_t thread, std::int64_t threads) {
    typename Kernel::Partial total;
    for (std::int64_t i = thread; i < kernel.count; i += threads) total.merge(at(kernel.partials + i));
    at(kernel.folded + thread) = total;
}

/// Calls `visit` with each number of a thread's groups.
template <typename Visit>
SHARDWRIGHT_KERNEL_CODE void for_each_number(Numbers numbers, std::int64_t count, std::int64_t thread,
                                             std::int64_t threads, const Visit& visit) {
    for (std::int64_t first = thread * group_size; first < count; first += threads * group_size) {
        const Group floats = decoded(numbers.dtype, load_group(numbers, first, count));
        SHARDWRIGHT_UNROLL
        for (int i = 0; i < group_size; ++i) {
            if (first + i < count) visit(float_of(floats.of[i]));
        }
    }
}

SHARDWRIGHT_KERNEL_CODE void run(const SurveyKernel& kernel, std::int64_t thread, std::int64_t threads) {
    SurveyKernel::Partial found;
    for_each_number(kernel.numbers, kernel.count, thread, threads, [&](float number) {
        found.nans += std::isnan(number) ? 1 : 0;
        found.infinities += std::isinf(number) ? 1 : 0;
        if (!std::isfinite(number)) return;
        found.zeros += number == 0 ? 1 : 0;
        found.subnormals += number != 0 && std::abs(number) < kernel.least_normal ? 1 : 0;
        found.min = lesser(found.min, number);
        found.max = greater(found.max, number);
        found.sum += number;
    });
    at(kernel.partials + thread) = found;
}

SHARDWRIGHT_KERNEL_CODE void run(const SpreadKernel& kernel, std::int64_t thread, std::int64_t threads) {
    SpreadKernel::Partial found;
    unsigned* counts = kernel.counts + thread % SpreadKernel::histograms * kernel.bins;
    for_each_number(kernel.numbers, kernel.count, thread, threads, [&](double number) {
        if (!std::isfinite(number)) return;
        const double distance = number - kernel.centre;
        found.merge({distance, distance * distance});
        add_atomically(counts + static_cast<int>(std::floor(number * kernel.bins_per_unit) - kernel.first_bin), 1U);
    });
    at(kernel.partials + thread) = found;
}

/// Counts a pair that is not finite on both sides. Returns whether its numbers differ.
SHARDWRIGHT_KERNEL_CODE bool count_non_finite(double left, double right, CompareKernel::Sightings here,
                                              CompareKernel::Partial& found) {
    if (std::isfinite(right)) {
        if (std::isnan(left)) found.left_nans.merge(here);
        if (std::isinf(left)) found.left_infinities.merge(here);
    } else if (std::isfinite(left)) {
        if (std::isnan(right)) found.right_nans.merge(here);
        if (std::isinf(right)) found.right_infinities.merge(here);
    } else {
        ++found.both_non_finite;
        if ((std::isnan(left) && std::isnan(right)) || left == right) return false;
    }
    found.non_finite_gap += std::abs(left - right);
    return true;
}

SHARDWRIGHT_KERNEL_CODE bool count_pair(const CompareKernel& kernel, double left, double right,
                                        CompareKernel::Sightings here, CompareKernel::Partial& found) {
    if (std::isfinite(left)) found.left_squares += left * left;
    if (std::isfinite(right)) found.right_squares += right * right;
    if (!std::isfinite(left) || !std::isfinite(right)) return count_non_finite(left, right, here, found);
    const double gap = std::abs(left - right);
    found.max_gap = greater(found.max_gap, gap);
    found.gap_squares += gap * gap;
    return gap > kernel.absolute + kernel.relative * std::abs(right);
}

/// A group's marks are one byte, so no two threads write the same.
SHARDWRIGHT_KERNEL_CODE void run(const CompareKernel& kernel, std::int64_t thread, std::int64_t threads) {
    static_assert(group_size == 8);
    CompareKernel::Partial found;
    for (std::int64_t first = thread * group_size; first < kernel.count; first += threads * group_size) {
        const Group left_codes = load_group(kernel.left, first, kernel.count);
        const Group right_codes = load_group(kernel.right, first, kernel.count);
        const Group lefts = decoded(kernel.left.dtype, left_codes);
        const Group rights = decoded(kernel.right.dtype, right_codes);
        unsigned marks = 0;
        SHARDWRIGHT_UNROLL
        for (int i = 0; i < group_size; ++i) {
            if (first + i >= kernel.count) continue;
            const CompareKernel::Sightings here{1, static_cast<std::uint32_t>(first + i)};
            const double left = float_of(lefts.of[i]) * kernel.left_factor;
            if (count_pair(kernel, left, float_of(rights.of[i]), here, found) ||
                (kernel.compares_bits && left_codes.of[i] != right_codes.of[i])) {
                found.differing.merge(here);
                marks |= 1U << i;
            }
        }
        write(kernel.marks + first / group_size, static_cast<std::uint8_t>(marks));
    }
    at(kernel.partials + thread) = found;
}

}  // namespace shardwright::gpu
