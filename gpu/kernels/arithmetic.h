#pragma once

#include "gpu/kernels/numbers.h"

/// The bodies of the kernels that compute in float32. They must be compiled without contraction, so that they round
/// where the CPU does.
namespace shardwright::gpu {

/// A GPU's arithmetic makes every NaN 0x7fffffff. x86 hands on that of an operand, or else makes 0xffc00000.
SHARDWRIGHT_KERNEL_CODE std::uint32_t as_on_x86(float result, float first, float second) {
    if (!std::isnan(result)) return bits_of(result);
    const std::uint32_t made = float32_bits::sign | float32_bits::infinity;
    return (std::isnan(first) ? bits_of(first) : std::isnan(second) ? bits_of(second) : made) | float32_bits::quiet;
}

/// A thread's columns are `step` apart, so that neighbouring threads touch neighbouring memory.
SHARDWRIGHT_KERNEL_CODE void add_square(const LowRankKernel& kernel, std::int64_t top, std::int64_t first_column,
                                        std::int64_t step) {
    constexpr int side = LowRankKernel::side;
    float sums[side][side] = {};
    for (std::int64_t k = 0; k < kernel.rank; ++k) {
        // Past the edges it repeats the last row and column, and drops those sums below.
        float lefts[side];
        float rights[side];
        SHARDWRIGHT_UNROLL
        for (int i = 0; i < side; ++i) {
            lefts[i] = at(kernel.left + lesser(top + i, kernel.rows - 1) * kernel.left_stride + k);
            rights[i] =
                at(kernel.right + k * kernel.right_stride + lesser(first_column + i * step, kernel.columns - 1));
        }
        SHARDWRIGHT_UNROLL
        for (int i = 0; i < side * side; ++i) {
            sums[i / side][i % side] = std::fma(lefts[i / side], rights[i % side], sums[i / side][i % side]);
        }
    }
    SHARDWRIGHT_UNROLL
    for (int i = 0; i < side * side; ++i) {
        const std::int64_t row = top + i / side;
        const std::int64_t column = first_column + i % side * step;
        if (row >= kernel.rows || column >= kernel.columns) continue;
        float& element = at(kernel.into + row * kernel.into_stride + column);
        element = float_of(as_on_x86(element + sums[i / side][i % side] * kernel.scale, element, kernel.scale));
    }
}

SHARDWRIGHT_KERNEL_CODE void run(const LowRankKernel& kernel, std::int64_t thread, std::int64_t threads) {
    constexpr int side = LowRankKernel::side;
    const std::int64_t across = (kernel.columns + side - 1) / side;
    for (std::int64_t square = thread; square / across * side < kernel.rows; square += threads) {
        add_square(kernel, square / across * side, square % across, across);
    }
}

SHARDWRIGHT_KERNEL_CODE void run(const ScaleKernel& kernel, std::int64_t thread, std::int64_t threads) {
    for (std::int64_t i = thread; i < kernel.count; i += threads) {
        std::int64_t rest = i;
        const float* found = kernel.scales;
        SHARDWRIGHT_UNROLL
        for (int index = 0; index < ScaleKernel::max_axes; ++index) {
            const ScaleKernel::Axis axis = kernel.axes[index];
            found += (rest % axis.extent + axis.phase) / axis.block * axis.scales_stride;
            rest /= axis.extent;
        }
        const float scale = at(found);
        float& element = at(kernel.tile + i);
        element = float_of(as_on_x86(element * scale + kernel.offset, element, scale));
    }
}

SHARDWRIGHT_KERNEL_CODE void run(const LookupKernel& kernel, std::int64_t thread, std::int64_t threads) {
    for (std::int64_t i = thread; i < kernel.count; i += threads) {
        const std::int64_t position = kernel.skipped + i;
        const unsigned byte = read<std::uint8_t>(kernel.codes + position * kernel.bits / 8);
        const unsigned code = kernel.bits == 8 ? byte : position % 2 == 0 ? byte >> 4 : byte & 15;
        at(kernel.into + i) = at(kernel.table + code);
    }
}

SHARDWRIGHT_KERNEL_CODE double squared(float number) {
    return static_cast<double>(number) * number;
}

SHARDWRIGHT_KERNEL_CODE void run(const RoundKernel& kernel, std::int64_t thread, std::int64_t threads) {
    constexpr int exact_width = sizeof(float);
    const int to_width = bytes_in(kernel.to);
    RoundKernel::Partial found;
    for (std::int64_t first = thread * group_size; first < kernel.count; first += threads * group_size) {
        const Group before = decoded(kernel.before.dtype, load_group(kernel.before, first, kernel.count));
        const Group exact = load_group({DType::float32, kernel.exact}, first, kernel.count);
        int overflows = 0;
        const Group codes = encoded(kernel.to, exact_width, exact, overflows);
        store_group(to_width, kernel.after + first * to_width, kernel.count - first, codes);
        found.overflows += overflows;

        const Group after = decoded(kernel.to, codes);
        // An element has changed if it is not what a mere cast would have made of it.
        const Group merely_cast = decoded(kernel.to, encoded(kernel.to, exact_width, before, overflows));
        SHARDWRIGHT_UNROLL
        for (int i = 0; i < group_size; ++i) {
            if (first + i >= kernel.count) continue;
            found.before += squared(float_of(before.of[i]));
            // What was not finite beforehand shows in the size alone, so that it cannot hide an update that is not.
            if (!std::isfinite(float_of(before.of[i]))) continue;
            found.update += squared(float_of(exact.of[i]) - float_of(before.of[i]));
            found.error += squared(float_of(after.of[i]) - float_of(exact.of[i]));
            found.changed += float_of(after.of[i]) != float_of(merely_cast.of[i]) ? 1 : 0;
        }
    }
    at(kernel.partials + thread) = found;
}

}  // namespace shardwright::gpu
