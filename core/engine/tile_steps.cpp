/// The half of TileReader that runs a program's steps.

#include <cmath>
#include <cstring>

#include "core/checkpoint/tile_program.h"
#include "core/engine/arithmetic.h"
#include "core/engine/device.h"
#include "core/engine/tile_reader.h"
#include "core/tensor/element.h"

namespace shardwright {
namespace {

/// The right factor has a slot to itself, since it is often the same for the next tile.
constexpr std::size_t passing_slot = 0;
constexpr std::size_t lasting_slot = 1;

/// One axis of a low-rank sum, with its strides.
struct Axis {
    std::int64_t extent = 1;
    std::int64_t tile = 0;
    std::int64_t left = 0;
    std::int64_t right = 0;
};

/// Those of extent 1 are left out, and neighbours that are contiguous in all three arrays become one.
std::vector<Axis> axes_of(const LowRankStep& step, const Dims& tile_strides) {
    const Dims left = c_strides(step.left.shape);
    const Dims right = c_strides(step.right.shape);
    std::vector<Axis> axes;
    for (std::size_t i = 0; i < step.box.axes(); ++i) {
        Axis axis{step.box.shape[i], tile_strides[i], step.left.shape[i] > 1 ? left[i] : 0,
                  step.right.shape[i + 1] > 1 ? right[i + 1] : 0};
        if (axis.extent == 1) continue;
        if (!axes.empty() && axes.back().tile == axis.tile * axis.extent &&
            axes.back().left == axis.left * axis.extent && axes.back().right == axis.right * axis.extent) {
            axis.extent *= axes.back().extent;
            axes.pop_back();
        }
        axes.push_back(axis);
    }
    return axes;
}

void add_for_each_index(const Arithmetic& arithmetic, std::span<const Axis> outer, LowRankSum sum) {
    if (outer.empty()) {
        arithmetic.add_low_rank(sum);
        return;
    }
    for (std::int64_t i = 0; i < outer.front().extent; ++i) {
        if (i > 0) {
            sum.into += outer.front().tile;
            sum.left += outer.front().left;
            sum.right += outer.front().right;
        }
        add_for_each_index(arithmetic, outer.subspan(1), sum);
    }
}

bool is_a_nan(DType dtype, const std::byte* element) {
    return std::isnan(std::get<double>(element_at(dtype, element)));
}

}  // namespace

struct TileReader::Steps {
    TileReader& reader;
    const Dims& shape;
    const std::string& name;
    std::span<std::byte> tile;
    DType dtype;
    std::int64_t count = volume(shape);
    const Arithmetic& arithmetic = reader.device_.arithmetic();

    void operator()(const CastStep& step) {
        const std::span<std::byte> result = reader.spare_.take(count * width_of(step.to));
        reader.overflows_ += reader.device_.cast(dtype, step.to, tile.data(), result.data(), count);
        adopt(reader.spare_, result, step.to);
    }

    void operator()(const LookupStep& step) {
        arithmetic.look_up(reader.compute(step.codes, passing_slot, name).data(), step.bits, step.skipped,
                           floats_of(step.table, lasting_slot), reinterpret_cast<float*>(tile.data()), count);
    }

    void operator()(const ScaleStep& step) { change(step, reinterpret_cast<float*>(tile.data())); }

    void operator()(const UpdateStep& step) {
        const std::int64_t wide_bytes = count * width_of(DType::float32);
        const Device::Buffer resident = reader.device_.borrow_resident(wide_bytes);
        std::byte* wide = resident ? resident.get() : reader.spare_.take(wide_bytes).data();
        reader.overflows_ += reader.device_.cast(dtype, DType::float32, tile.data(), wide, count);
        auto* exact = reinterpret_cast<float*>(wide);
        for (const auto& one : step.changes) std::visit([&](const auto& known) { change(known, exact); }, one);

        const std::span<std::byte> result = reader.staging_.take(count * width_of(step.to));
        UpdateSums sums;
        reader.overflows_ += arithmetic.round_update({count, dtype, tile.data(), exact, step.to, result.data()}, sums);
        step.tally->add(sums);
        adopt(reader.staging_, result, step.to);
    }

    void operator()(const RoundingCheck& step) {
        const std::int64_t width = width_of(step.dtype);
        const std::byte* found = tile.data();
        if (step.dtype != dtype) {
            std::byte* narrow = reader.spare_.take(count * width).data();
            std::ignore = reader.device_.cast(dtype, step.dtype, found, narrow, count);
            found = narrow;
        }
        const std::byte* wanted = reader.compute(step.rounded, passing_slot, name).data();
        if (std::memcmp(found, wanted, count * width) == 0) return;
        for (std::int64_t i = 0; i < count; ++i, found += width, wanted += width) {
            if (std::memcmp(found, wanted, width) == 0) continue;
            if (!is_a_nan(step.dtype, found) || !is_a_nan(step.dtype, wanted)) step.refuse(i);
        }
    }

    void change(const ScaleStep& step, float* values) const {
        arithmetic.scale_blocks({shape, step.block, step.phase, step.scales.shape, step.offset},
                                floats_of(step.scales, passing_slot), values);
    }

    void change(const LowRankStep& step, float* values) const {
        const Dims strides = c_strides(shape);
        std::vector<Axis> axes = axes_of(step, strides);
        Axis columns;
        Axis rows;
        if (!axes.empty() && axes.back().tile == 1 && axes.back().left == 0 && axes.back().right == 1) {
            columns = axes.back();
            axes.pop_back();
        }
        if (!axes.empty() && axes.back().right == 0) {
            rows = axes.back();
            axes.pop_back();
        }
        const std::int64_t rank = step.left.shape.back();
        float* corner = values + offset_of(step.box.origin, Dims(shape.size(), 0), strides);
        add_for_each_index(
            arithmetic, axes,
            {rows.extent, columns.extent, rank, step.scale, floats_of(step.left, passing_slot), rows.left,
             floats_of(step.right, lasting_slot), volume(step.right.shape) / rank, corner, rows.tile});
    }

    [[nodiscard]] const float* floats_of(const Operand& operand, std::size_t slot) const {
        return reinterpret_cast<const float*>(reader.compute(operand, slot, name).data());
    }

    void adopt(Scratch& holder, std::span<std::byte> result, DType result_type) {
        std::swap(reader.tile_, holder);
        tile = result;
        dtype = result_type;
    }
};

std::span<const std::byte> TileReader::apply_steps(const TileProgram& program, const Dims& shape,
                                                   const std::string& name, std::span<std::byte> tile) {
    if (tile.empty()) return tile;
    Steps steps{*this, shape, name, tile, program.stored_as};
    for (const TileStep& step : program.steps) std::visit(steps, step);
    return steps.tile;
}

}  // namespace shardwright
