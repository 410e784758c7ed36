#include "gpu/piece_table.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "core/base/checked.h"
#include "core/base/units.h"

namespace shardwright::gpu {
namespace {

/// The largest power of two, up to a vector, that divides all the numbers that were ORed into `bits`.
std::int64_t alignment_in(std::uint64_t bits) {
    return std::int64_t{1} << std::countr_zero(bits | vector_bytes);
}

/// Of the start of every run.
std::int64_t alignment_of(const std::byte* start, const Dims& strides, std::size_t outer_axes, std::int64_t width) {
    auto bits = std::bit_cast<std::uintptr_t>(start);
    for (std::size_t axis = 0; axis < outer_axes; ++axis) bits |= strides[axis] * width;
    return alignment_in(bits);
}

}  // namespace

/// A piece as runs that are consecutive on both sides. Its atoms are bytes in a copy, and elements in a cast.
struct PieceTable::Runs {
    std::size_t outer_axes;
    std::int64_t from_atom;  ///< In bytes.
    std::int64_t to_atom;
};

bool PieceTable::can_describe(const Gather& piece) {
    // The units within a run may need an axis of their own, and each may be as small as a byte.
    return piece.copy.shape.size() < Piece::max_axes && volume(piece.copy.shape) * piece.copy.width < 2 * gibibyte;
}

void PieceTable::add(const Gather& piece) {
    const auto& [width, shape, from_strides, to_strides] = piece.copy;
    const bool has_runs = from_strides.back() == 1 && to_strides.back() == 1;
    const Runs runs{shape.size() - (has_runs ? 1 : 0), piece.cast ? width : 1, piece.cast ? piece.to_width() : 1};
    const std::int64_t atoms = (has_runs ? shape.back() : 1) * width / runs.from_atom;
    const std::int64_t from_alignment = alignment_of(piece.from, from_strides, runs.outer_axes, width);
    const std::int64_t to_alignment = alignment_of(piece.to, to_strides, runs.outer_axes, piece.to_width());

    std::int64_t unit = std::min(from_alignment, to_alignment);
    if (piece.cast) {
        const bool suits_groups = from_alignment >= alignment_in(group_size * runs.from_atom) &&
                                  to_alignment >= alignment_in(group_size * runs.to_atom);
        unit = suits_groups ? group_size : 1;
    }
    add_stretch(piece, runs, 0, atoms / unit, unit);

    const std::int64_t rest = atoms % unit;
    const std::int64_t last_unit = piece.cast ? 1 : alignment_in(rest);
    add_stretch(piece, runs, atoms - rest, rest / last_unit, last_unit);
}

/// Adds `units` units of every run, from its atom `first` on.
void PieceTable::add_stretch(const Gather& piece, const Runs& runs, std::int64_t first, std::int64_t units,
                             std::int64_t unit) {
    if (units == 0) return;
    Piece described{};
    described.from = piece.from + first * runs.from_atom;
    described.to = piece.to + first * runs.to_atom;
    described.first_task = tasks_;
    described.units = 1;
    described.unit = static_cast<int>(unit);
    if (piece.cast) {
        described.from_type = piece.cast->from;
        described.to_type = piece.cast->to;
    }
    const auto add_axis = [&](std::int64_t extent, std::int64_t from_stride, std::int64_t to_stride) {
        if (extent == 1) return;
        const auto narrow = static_cast<std::uint32_t>(extent);
        described.axes[described.axis_count++] = {from_stride, to_stride, Divisor::of(narrow)};
        described.units *= narrow;
    };
    add_axis(units, unit * runs.from_atom, unit * runs.to_atom);
    const StridedCopy& copy = piece.copy;
    for (std::size_t axis = runs.outer_axes; axis-- > 0;) {
        add_axis(copy.shape[axis], copy.from_strides[axis] * copy.width, copy.to_strides[axis] * piece.to_width());
    }
    tasks_ += divide_up(described.units, Piece::units_per_task);
    pieces_.push_back(described);
}

Batch PieceTable::upload(Slot& slot) {
    std::byte* pinned = slot.take_pinned(bytes());
    std::memcpy(pinned, pieces_.data(), bytes());
    const Batch batch{slot.input(reinterpret_cast<const Piece*>(pinned), std::ssize(pieces_)),
                      static_cast<int>(pieces_.size()), std::exchange(tasks_, 0)};
    pieces_.clear();
    return batch;
}

}  // namespace shardwright::gpu
