#include "gpu/arithmetic.h"

#include <algorithm>

#include "core/base/checked.h"
#include "gpu/gather.h"
#include "gpu/pipeline.h"

namespace shardwright::gpu {
namespace {

constexpr std::int64_t float_bytes = sizeof(float);

/// The part must fit a slot. Rows that are not on its GPU are packed on their way there.
void queue_low_rank(Slot& slot, const LowRankSum& part) {
    const std::int64_t row_bytes = part.columns * float_bytes;
    const float* left = slot.input(part.left, (part.rows - 1) * part.left_stride + part.rank);
    LowRankKernel kernel{part.rows,        part.columns, part.rank,         part.scale, left,
                         part.left_stride, part.right,   part.right_stride, part.into,  part.into_stride};
    if (!slot.holds(part.right)) {
        auto* packed = slot.take<float>(part.rank * part.columns);
        slot.copy_rows(packed, row_bytes, part.right, part.right_stride * float_bytes, row_bytes, part.rank);
        kernel.right = packed;
        kernel.right_stride = part.columns;
    }
    if (!slot.holds(part.into)) {
        kernel.into = slot.take<float>(part.rows * part.columns);
        kernel.into_stride = part.columns;
        slot.copy_rows(kernel.into, row_bytes, part.into, part.into_stride * float_bytes, row_bytes, part.rows);
    }
    slot.launch(kernel, divide_up(part.rows, LowRankKernel::side) * divide_up(part.columns, LowRankKernel::side));
    if (kernel.into != part.into) {
        slot.copy_rows(part.into, part.into_stride * float_bytes, kernel.into, row_bytes, row_bytes, part.rows);
    }
}

/// Cuts a tile into slabs that fit a slot, each with the stretch of scales that it needs.
class BlockScaler {
public:
    BlockScaler(Gpus& gpus, int gpu, const BlockScaling& scaling)
        : scaling_(scaling),
          tile_strides_(c_strides(scaling.shape)),
          scales_strides_(c_strides(scaling.scales_shape)),
          room_(gpus.chunk_bytes() / float_bytes),
          pipeline_(gpus, gpu) {}

    void run(const float* scales, float* tile) {
        add_from_axis(0, scales, tile);
        pipeline_.finish();
    }

private:
    void add_from_axis(std::size_t axis, const float* scales, float* tile) {
        const std::int64_t slabs = room_ / std::max(tile_strides_[axis], scales_strides_[axis]);
        const bool can_launch = slabs > 0 && scaling_.shape.size() - axis <= ScaleKernel::max_axes;
        const std::int64_t step = can_launch ? slabs : 1;
        for (std::int64_t first = 0; first < scaling_.shape[axis]; first += step) {
            const std::int64_t position = first + scaling_.phase[axis];
            const float* own_scales = scales + position / scaling_.block[axis] * scales_strides_[axis];
            float* own_tile = tile + first * tile_strides_[axis];
            if (can_launch) {
                launch(axis, std::min(step, scaling_.shape[axis] - first), position % scaling_.block[axis], own_scales,
                       own_tile);
            } else {
                add_from_axis(axis + 1, own_scales, own_tile);
            }
        }
    }

    void launch(std::size_t outermost, std::int64_t extent, std::int64_t phase, const float* scales, float* tile) {
        Slot& slot = pipeline_.next();
        const std::int64_t count = extent * tile_strides_[outermost];
        const std::int64_t block = scaling_.block[outermost];
        ScaleKernel kernel{{},
                           count,
                           scaling_.offset,
                           slot.input(scales, divide_up(phase + extent, block) * scales_strides_[outermost]),
                           slot.output(tile, count)};
        if (kernel.tile != tile) slot.copy(kernel.tile, tile, count * float_bytes);
        ScaleKernel::Axis* next = kernel.axes;
        for (std::size_t axis = scaling_.shape.size() - 1; axis > outermost; --axis) {
            *next++ = {scaling_.shape[axis], scaling_.block[axis], scaling_.phase[axis], scales_strides_[axis]};
        }
        *next = {extent, block, phase, scales_strides_[outermost]};
        slot.launch(kernel, count);
    }

    const BlockScaling& scaling_;
    Dims tile_strides_;
    Dims scales_strides_;
    std::int64_t room_;
    Pipeline pipeline_;
};

}  // namespace

void CudaArithmetic::add_low_rank(const LowRankSum& sum) const {
    if (sum.rows == 0 || sum.columns == 0) return;
    const std::int64_t room = gpus_.chunk_bytes() / float_bytes;
    const std::int64_t rank = std::max<std::int64_t>(sum.rank, 1);
    const std::int64_t columns = std::clamp<std::int64_t>(room / rank, 1, sum.columns);
    const std::int64_t rows = std::clamp<std::int64_t>(room / std::max({columns, rank, sum.left_stride}), 1, sum.rows);
    Pipeline pipeline(gpus_, gpus_.choose({sum.into, sum.left, sum.right}));
    for (std::int64_t top = 0; top < sum.rows; top += rows) {
        for (std::int64_t first = 0; first < sum.columns; first += columns) {
            LowRankSum part = sum;
            part.rows = std::min(rows, sum.rows - top);
            part.columns = std::min(columns, sum.columns - first);
            part.left += top * sum.left_stride;
            part.right += first;
            part.into += top * sum.into_stride + first;
            queue_low_rank(pipeline.next(), part);
        }
    }
    pipeline.finish();
}

void CudaArithmetic::scale_blocks(const BlockScaling& scaling, const float* scales, float* tile) const {
    if (volume(scaling.shape) > 0) BlockScaler(gpus_, gpus_.choose({tile, scales}), scaling).run(scales, tile);
}

void CudaArithmetic::look_up(const std::byte* codes, int bits, std::int64_t skipped, const float* table, float* into,
                             std::int64_t count) const {
    const std::int64_t codes_per_byte = 8 / bits;
    const auto queue = [&](Slot& slot, std::int64_t first, std::int64_t length) {
        const std::int64_t lead = (skipped + first) % codes_per_byte;
        const std::byte* start = codes + (skipped + first) / codes_per_byte;
        slot.launch(LookupKernel{slot.input(start, divide_up(lead + length, codes_per_byte)), bits, lead,
                                 slot.input(table, std::int64_t{1} << bits), slot.output(into + first, length), length},
                    length);
    };
    for_each_chunk(gpus_, {into, codes, table}, count, float_bytes, queue);
}

std::int64_t CudaArithmetic::round_update(const Rounding& rounding, UpdateSums& sums) const {
    require_cast(rounding.from, rounding.to);
    const std::int64_t from_width = width_of(rounding.from);
    const std::int64_t to_width = width_of(rounding.to);
    std::int64_t overflows = 0;
    const auto queue = [&](Slot& slot, std::int64_t first, std::int64_t length) {
        const RoundKernel kernel{{rounding.from, slot.input(rounding.before + first * from_width, length * from_width)},
                                 reinterpret_cast<const std::byte*>(slot.input(rounding.exact + first, length)),
                                 length,
                                 rounding.to,
                                 slot.output(rounding.after + first * to_width, length * to_width)};
        slot.reduce(kernel, [length, &sums, &overflows](const RoundKernel::Partial& found) {
            sums += {found.before, found.update, found.error, found.changed, length};
            overflows += found.overflows;
        });
    };
    for_each_chunk(gpus_, {rounding.exact, rounding.before, rounding.after}, rounding.count,
                   std::max({from_width, to_width, float_bytes}), queue);
    return overflows;
}

}  // namespace shardwright::gpu
