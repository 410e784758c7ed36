#pragma once

#include <cuda_runtime_api.h>

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "core/base/host_device.h"
#include "core/tensor/dtype.h"

/// What the host tells each kernel. The bodies, in the headers beside this one, are functions of a kernel's arguments
/// and a thread's number. Threads never talk to each other, so a loop over them can stand in for a GPU.
namespace shardwright::gpu {

inline constexpr int warp_size = 32;
/// The widest load or store, in bytes.
inline constexpr int vector_bytes = 16;
/// Numbers are read and written in groups of this many.
inline constexpr int group_size = 8;

/// Divides numbers below 2^31 by multiplying, since a GPU has no instruction for it.
struct Divisor {
    std::uint32_t value;
    std::uint32_t multiplier;
    std::uint32_t shift;

    static constexpr Divisor of(std::uint32_t value) {
        std::uint32_t shift = 0;
        while ((std::uint64_t{1} << shift) < value) ++shift;
        return {value, static_cast<std::uint32_t>((((std::uint64_t{1} << shift) - value) << 32) / value + 1), shift};
    }

    [[nodiscard]] SHARDWRIGHT_HOST_DEVICE std::uint32_t divide(std::uint32_t number) const {
        return (static_cast<std::uint32_t>(std::uint64_t{number} * multiplier >> 32) + number) >> shift;
    }
};

/// An array of units, each of which one thread loads and stores at once. It has fewer than 2^31.
struct Piece {
    static constexpr int max_axes = 6;
    /// A warp takes a task at a time, and each of its threads this many units of it.
    static constexpr int units_per_thread = 4;
    static constexpr int units_per_task = units_per_thread * warp_size;

    struct Axis {
        std::int64_t from_stride;  ///< In bytes.
        std::int64_t to_stride;
        Divisor extent;
    };

    const std::byte* from;
    std::byte* to;
    std::int64_t first_task;  ///< Within its batch.
    std::uint32_t units;
    int axis_count;
    /// In a copy, the bytes of a unit: a power of two. In a cast, its elements: 1, or a group that is aligned.
    int unit;
    DType from_type;  ///< Only in a cast.
    DType to_type;
    Axis axes[max_axes];  ///< The innermost first.
};

struct Batch {
    const Piece* pieces;
    int count;
    std::int64_t tasks;
};

/// These two need whole warps.
struct CopyKernel {
    Batch batch;
};

struct CastKernel {
    Batch batch;
    unsigned long long* overflows;  ///< Is added to.
};

/// Consecutive elements at an address that is aligned to a vector.
struct Numbers {
    DType dtype;
    const std::byte* data;
};

template <typename T>
SHARDWRIGHT_HOST_DEVICE T lesser(T a, T b) {
    return b < a ? b : a;
}

template <typename T>
SHARDWRIGHT_HOST_DEVICE T greater(T a, T b) {
    return a < b ? b : a;
}

/// The first pass of a Summary. Here and below, each thread writes one `Partial`, and `count` is below 2^31.
struct SurveyKernel {
    struct Partial {
        std::uint32_t zeros = 0;
        std::uint32_t subnormals = 0;
        std::uint32_t nans = 0;
        std::uint32_t infinities = 0;
        float min = INFINITY;
        float max = -INFINITY;
        double sum = 0;

        SHARDWRIGHT_HOST_DEVICE void merge(const Partial& other) {
            zeros += other.zeros;
            subnormals += other.subnormals;
            nans += other.nans;
            infinities += other.infinities;
            min = lesser(min, other.min);
            max = greater(max, other.max);
            sum += other.sum;
        }
    };

    Numbers numbers;
    std::int64_t count;
    float least_normal;
    Partial* partials = nullptr;
};

/// The second pass. A number's bin is floor(number * bins_per_unit) - first_bin.
struct SpreadKernel {
    /// Threads count in this many histograms, so that few wait for the same counter.
    static constexpr int histograms = 128;

    struct Partial {
        double distances = 0;  ///< From the centre.
        double squared_distances = 0;

        SHARDWRIGHT_HOST_DEVICE void merge(const Partial& other) {
            distances += other.distances;
            squared_distances += other.squared_distances;
        }
    };

    Numbers numbers;
    std::int64_t count;
    double centre;
    double bins_per_unit;
    double first_bin;
    std::int64_t bins;
    unsigned* counts;  ///< `histograms` rows of `bins`, which are added to.
    Partial* partials = nullptr;
};

/// As `Reductions::compare`.
struct CompareKernel {
    /// Counts pairs, and remembers the first.
    struct Sightings {
        std::uint32_t count = 0;
        std::uint32_t first = UINT32_MAX;

        SHARDWRIGHT_HOST_DEVICE void merge(const Sightings& other) {
            count += other.count;
            first = lesser(first, other.first);
        }
    };

    struct Partial {
        double max_gap = 0;
        double gap_squares = 0;
        double non_finite_gap = 0;
        double left_squares = 0;
        double right_squares = 0;
        Sightings differing;
        /// Where the other side is finite.
        Sightings left_nans;
        Sightings left_infinities;
        Sightings right_nans;
        Sightings right_infinities;
        std::int64_t both_non_finite = 0;  ///< Leaves no padding, for which nvcc would store byte by byte.

        SHARDWRIGHT_HOST_DEVICE void merge(const Partial& other) {
            max_gap = greater(max_gap, other.max_gap);
            gap_squares += other.gap_squares;
            non_finite_gap += other.non_finite_gap;
            left_squares += other.left_squares;
            right_squares += other.right_squares;
            differing.merge(other.differing);
            left_nans.merge(other.left_nans);
            left_infinities.merge(other.left_infinities);
            right_nans.merge(other.right_nans);
            right_infinities.merge(other.right_infinities);
            both_non_finite += other.both_non_finite;
        }
    };

    Numbers left;
    Numbers right;
    std::int64_t count;
    bool compares_bits;
    double absolute;
    double relative;
    double left_factor;
    std::byte* marks;
    Partial* partials = nullptr;
};

/// As `Arithmetic::round_update`.
struct RoundKernel {
    struct Partial {
        double before = 0;
        double update = 0;
        double error = 0;
        std::uint32_t changed = 0;
        std::uint32_t overflows = 0;

        SHARDWRIGHT_HOST_DEVICE void merge(const Partial& other) {
            before += other.before;
            update += other.update;
            error += other.error;
            changed += other.changed;
            overflows += other.overflows;
        }
    };

    Numbers before;
    const std::byte* exact;
    std::int64_t count;
    DType to;
    std::byte* after;
    Partial* partials = nullptr;
};

/// Merges `count` partial results into one for each thread.
template <typename Kernel>
struct FoldKernel {
    const typename Kernel::Partial* partials;
    std::int64_t count;
    typename Kernel::Partial* folded;
};

/// As `Arithmetic::add_low_rank`. A thread takes a square of the result at a time.
struct LowRankKernel {
    static constexpr int side = 4;

    std::int64_t rows;
    std::int64_t columns;
    std::int64_t rank;
    float scale;
    const float* left;
    std::int64_t left_stride;
    const float* right;
    std::int64_t right_stride;
    float* into;
    std::int64_t into_stride;
};

/// As `Arithmetic::scale_blocks`.
struct ScaleKernel {
    static constexpr int max_axes = 4;

    struct Axis {
        std::int64_t extent = 1;
        std::int64_t block = 1;
        std::int64_t phase = 0;
        std::int64_t scales_stride = 0;
    };

    Axis axes[max_axes];  ///< The innermost first.
    std::int64_t count;
    float offset;
    const float* scales;
    float* tile;
};

/// As `Arithmetic::look_up`.
struct LookupKernel {
    const std::byte* codes;
    int bits;
    std::int64_t skipped;
    const float* table;
    float* into;
    std::int64_t count;
};

#define SHARDWRIGHT_FOR_EACH_KERNEL(apply) \
    apply(CopyKernel);                     \
    apply(CastKernel);                     \
    apply(SurveyKernel);                   \
    apply(SpreadKernel);                   \
    apply(CompareKernel);                  \
    apply(RoundKernel);                    \
    apply(FoldKernel<SurveyKernel>);       \
    apply(FoldKernel<SpreadKernel>);       \
    apply(FoldKernel<CompareKernel>);      \
    apply(FoldKernel<RoundKernel>);        \
    apply(LowRankKernel);                  \
    apply(ScaleKernel);                    \
    apply(LookupKernel)

/// Queues a run of `kernel`'s body on each of `threads` threads, at least one and fewer than 2^31. The stream must be
/// of the current GPU.
template <typename Kernel>
[[nodiscard]] cudaError_t launch(const Kernel& kernel, std::int64_t threads, cudaStream_t stream);

}  // namespace shardwright::gpu
