#include "core/engine/tile_reader.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/checkpoint/tile_program.h"
#include "core/engine/device.h"

namespace shardwright {
namespace {

/// Reading a gap of this size costs less than a further system call.
constexpr std::int64_t negligible_gap = 4 * kibibyte;

/// Whether `runs` runs are better read one by one than with the gaps between them. In a large array the gaps belong to
/// other tiles, so each band of a transposed matrix would otherwise read all of it.
bool should_skip_gaps(std::int64_t useful_bytes, std::int64_t gap_bytes, std::int64_t runs) {
    constexpr std::int64_t tiny_gap = 256;
    constexpr std::int64_t negligible_waste = 64 * kibibyte;
    const std::int64_t gap = gap_bytes / runs;
    return gap > negligible_gap || (gap > tiny_gap && gap_bytes > std::max(useful_bytes / 8, negligible_waste));
}

void negate_integer(std::span<std::byte> number) {
    unsigned carry = 1;
    for (std::byte& byte : number) {
        carry += std::to_integer<unsigned>(~byte);
        byte = static_cast<std::byte>(carry);
        carry >>= 8;
    }
}

void decode(const Encoding& encoding, DType dtype, std::span<std::byte> elements) {
    const DType component = component_of(dtype);
    const auto width = static_cast<std::size_t>(width_of(component));
    for (std::size_t i = 0; i < elements.size() / width; ++i) {
        const std::span<std::byte> number = elements.subspan(i * width, width);
        if (encoding.is_big_endian) std::ranges::reverse(number);
        const bool is_imaginary = component != dtype && i % 2 == 1;
        if (encoding.is_negated == (encoding.is_conjugated && is_imaginary)) continue;
        if (kind_of(component) == NumberKind::floating) {
            number.back() ^= std::byte{0x80};
        } else {
            negate_integer(number);
        }
    }
}

/// The axis that moves furthest in the stored array.
std::size_t outermost_axis(const StridedCopy& copy) {
    std::size_t outermost = 0;
    const auto reach = [&](std::size_t axis) { return copy.shape[axis] > 1 ? copy.from_strides[axis] : -1; };
    for (std::size_t axis = 1; axis < copy.shape.size(); ++axis) {
        if (reach(axis) > reach(outermost)) outermost = axis;
    }
    return outermost;
}

}  // namespace

struct TileReader::Transfer {
    const StoredArray& array;
    DType dtype;
    const std::string& name;
    std::int64_t max_bytes;  ///< Of one read.
};

std::span<std::byte> Scratch::take(std::int64_t bytes) {
    if (bytes > capacity_) {
        buffer_.reset();
        capacity_ = 0;  // The allocation may throw.
        buffer_ = device_->allocate(bytes);
        capacity_ = bytes;
    }
    return {buffer_.get(), static_cast<std::size_t>(bytes)};
}

TileReader::TileReader(const Device& device, ChecksumLedger* ledger)
    : device_(device), ledger_(ledger), tile_(device), spare_(device), staging_(device) {}

std::span<const std::byte> TileReader::read(const Tensor& tensor, const Box& box) {
    try {
        if (!lies_inside(box, tensor.shape)) {
            throw Error(ErrorKind::usage, "the box to read is outside the shape {}", format_shape(tensor.shape));
        }
        return run(tensor.source->lower(box), box.shape, tensor.name);
    } catch (const Error& error) {
        throw error.within_entry(tensor.name);
    }
}

std::span<const std::byte> TileReader::run(const TileProgram& program, const Dims& shape, const std::string& name) {
    const std::int64_t count = volume(shape);
    const Dims strides = c_strides(shape);
    const Dims corner(shape.size(), 0);
    const DType dtype = program.stored_as;
    const std::span<std::byte> tile = tile_.take(count * width_of(dtype));
    for (const Piece& piece : program.pieces) {
        const StridedCopy copy{width_of(dtype), piece.box.shape, piece.array.strides, strides};
        const Transfer job{piece.array, dtype, name, std::max(std::ssize(tile), negligible_gap)};
        transfer(job, copy.merged(), piece.array.offset,
                 tile.data() + offset_of(piece.box.origin, corner, strides) * copy.width);
    }

    overflows_ = 0;
    for (const ComputedPiece& computed_piece : program.computed_pieces) {
        const StridedCopy copy{width_of(dtype), computed_piece.box.shape, computed_piece.strides, strides};
        device_.gather(copy, compute(computed_piece.array, 0, name).data(),
                       tile.data() + offset_of(computed_piece.box.origin, corner, strides) * copy.width);
    }
    return apply_steps(program, shape, name, tile);
}

std::span<const std::byte> TileReader::compute(const Operand& operand, std::size_t slot, const std::string& name) {
    while (operand_readers_.size() <= slot) operand_readers_.push_back(std::make_unique<TileReader>(device_, ledger_));
    TileReader& reader = *operand_readers_[slot];
    if (reader.held_program_ != operand.program) {
        reader.held_program_.reset();
        reader.held_ = reader.run(*operand.program, operand.shape, name);
        reader.held_program_ = operand.program;
    }
    overflows_ += reader.overflows();
    return reader.held_;
}

/// Reads the stretch that holds the elements, or its runs without the gaps, and picks the elements out of that. What
/// suits neither is halved along its outermost axis first.
void TileReader::transfer(const Transfer& job, StridedCopy copy, std::int64_t offset, std::byte* to) {
    const std::int64_t useful = volume(copy.shape) * copy.width;
    if (is_c_order(copy.shape, copy.from_strides) && is_c_order(copy.shape, copy.to_strides)) {
        fetch(job, offset, {to, static_cast<std::size_t>(useful)});
        return;
    }
    const std::size_t axis = outermost_axis(copy);
    const std::int64_t stretch = span_of(copy.shape, copy.from_strides) * copy.width;
    const std::int64_t length = copy.shape[axis];
    const bool skips_gaps = should_skip_gaps(useful, stretch - useful, length);
    if (stretch <= job.max_bytes && !skips_gaps) {
        const std::span<std::byte> staged = staging_.take(stretch);
        fetch(job, offset, staged);
        device_.gather(copy, staged.data(), to);
        return;
    }
    const std::int64_t step = copy.from_strides[axis];
    const std::int64_t run = useful / length;
    if (skips_gaps && stretch - (length - 1) * step * copy.width == run) {
        const std::span<std::byte> staged = staging_.take(useful);
        for (std::int64_t i = 0; i < length; ++i) fetch(job, offset + i * step, staged.subspan(i * run, run));
        copy.from_strides[axis] = run / copy.width;
        device_.gather(copy, staged.data(), to);
        return;
    }
    const std::int64_t half = length / 2;
    copy.shape[axis] = half;
    transfer(job, copy, offset, to);
    copy.shape[axis] = length - half;
    transfer(job, copy, offset + half * step, to + half * copy.to_strides[axis] * copy.width);
}

void TileReader::fetch(const Transfer& job, std::int64_t offset, std::span<std::byte> into) {
    const ByteRange& record = job.array.record;
    const std::int64_t begin = offset * width_of(job.dtype);
    record.source->read(record.offset + begin, into);
    if (ledger_ != nullptr) ledger_->add(record, begin, into, job.name);
    if (!job.array.encoding.is_plain()) decode(job.array.encoding, job.dtype, into);
}

}  // namespace shardwright
