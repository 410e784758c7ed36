#pragma once

#include <cstddef>
#include <cstdint>

#include "core/checkpoint/update_tally.h"
#include "core/tensor/box.h"
#include "core/tensor/dtype.h"

namespace shardwright {

/// `into += scale * (left @ right)`. Each row's elements are consecutive, and strides are from row to row, in elements.
struct LowRankSum {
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

/// `tile = tile * scale + offset`, where index `i` of the tile has the scale at `(i + phase) / block`. Both arrays are
/// in C order, with the same number of axes, at least one.
struct BlockScaling {
    Dims shape;
    Dims block;
    Dims phase;
    Dims scales_shape;
    float offset;
};

/// `exact`, which was made of `before`, rounded into `after`.
struct Rounding {
    std::int64_t count;
    DType from;
    const std::byte* before;
    const float* exact;
    DType to;
    std::byte* after;
};

/// The operations of a Device that compute in float32. An element's result does not depend on the tile that it is in.
class Arithmetic {
public:
    virtual ~Arithmetic() = default;

    /// Sums over the rank in order, multiplies by the scale, and then adds.
    virtual void add_low_rank(const LowRankSum& sum) const = 0;

    virtual void scale_blocks(const BlockScaling& scaling, const float* scales, float* tile) const = 0;

    /// As LookupStep.
    virtual void look_up(const std::byte* codes, int bits, std::int64_t skipped, const float* table, float* into,
                         std::int64_t count) const = 0;

    /// Rounds as `cast_floats` does, with the same result, and adds to `sums`.
    virtual std::int64_t round_update(const Rounding& rounding, UpdateSums& sums) const = 0;
};

/// With AVX2 and FMA where the processor has them.
[[nodiscard]] const Arithmetic& cpu_arithmetic();
/// What runs where it has not.
[[nodiscard]] const Arithmetic& portable_arithmetic();

}  // namespace shardwright
