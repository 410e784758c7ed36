#pragma once

#include <array>
#include <span>

#include "core/engine/reductions.h"

/// The parts of the CPU's Reductions.
namespace shardwright::cpu {

/// Tiles are decoded in blocks of this many numbers, which stay in the first-level cache.
inline constexpr std::int64_t block_length = 2048;

/// The second pass of a Summary, over numbers whose range and rough mean the first has found.
struct Spreading {
    Wide centre = 0;
    /// A number's bin is floor(number * bins_per_unit) - first_bin.
    Wide bins_per_unit = 0;
    Wide first_bin = 0;

    Wide distances = 0;  ///< From the centre.
    Wide squared_distances = 0;
    /// Neighbours count in different rows, so that they do not wait for each other when they share a bin.
    std::array<std::array<std::int64_t, Bins::max_count>, 4> counts = {};
};

/// Vector code for the usual case: finite floats, in multiples of `lanes`.
struct FastKernels {
    static constexpr std::int64_t lanes = 8;

    /// Adds to the zeros, subnormals, minimum and maximum, and to `sum`. False, with nothing added, if a number is not
    /// finite.
    bool (*survey)(std::span<const float> numbers, float least_normal, Summary& summary, Wide& sum);
    void (*spread)(std::span<const float> numbers, Spreading& spreading);
    /// As `Reductions::compare` without `first`, for at most a block of dtypes that fit a float. Nothing if a number is
    /// not finite.
    std::optional<Difference> (*compare)(Elements left, Elements right, std::int64_t count, const Criterion& criterion,
                                         std::byte* marks);
};

/// Null if this processor lacks AVX2, FMA or F16C.
[[nodiscard]] const FastKernels* avx2_kernels();
/// The same, but for the usual comparison, which takes half the time where the processor has AVX-512.
[[nodiscard]] const FastKernels* widest_kernels();

/// As the members of Reductions. `fast` may be null.
[[nodiscard]] Summary summarize(const FastKernels* fast, Elements elements, std::int64_t count);
[[nodiscard]] Difference compare(const FastKernels* fast, Elements left, Elements right, std::int64_t count,
                                 const Criterion& criterion, std::byte* marks);

}  // namespace shardwright::cpu
