#pragma once

#include "gpu/kernels/numbers.h"

/// The bodies of the kernels that copy and cast a batch of strided pieces.
namespace shardwright::gpu {

SHARDWRIGHT_KERNEL_CODE const Piece& piece_with(const Batch& batch, std::int64_t task) {
    int low = 0;
    for (int high = batch.count; high - low > 1;) {
        const int middle = (low + high) / 2;
        if (at(batch.pieces + middle).first_task <= task) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return at(batch.pieces + low);
}

/// A thread's first unit of a task. Its others follow a warp apart, so that neighbours touch neighbouring memory.
SHARDWRIGHT_KERNEL_CODE std::uint32_t first_unit(const Piece& piece, std::int64_t task, std::int64_t thread) {
    return static_cast<std::uint32_t>((task - piece.first_task) * Piece::units_per_task + thread % warp_size);
}

/// Where `N` units lie, in bytes from the start of their piece.
template <int N>
struct Offsets {
    std::int64_t from[N] = {};
    std::int64_t to[N] = {};
};

template <int N>
SHARDWRIGHT_KERNEL_CODE Offsets<N> offsets_of(const Piece& piece, std::uint32_t first) {
    Offsets<N> offsets;
    std::uint32_t rest[N];
    SHARDWRIGHT_UNROLL
    for (int i = 0; i < N; ++i) rest[i] = first + i * warp_size;
    SHARDWRIGHT_DO_NOT_UNROLL
    for (int index = 0; index < piece.axis_count; ++index) {
        const Piece::Axis axis = piece.axes[index];
        SHARDWRIGHT_UNROLL
        for (int i = 0; i < N; ++i) {
            const std::uint32_t outer = axis.extent.divide(rest[i]);
            const std::uint32_t position = rest[i] - outer * axis.extent.value;
            offsets.from[i] += position * axis.from_stride;
            offsets.to[i] += position * axis.to_stride;
            rest[i] = outer;
        }
    }
    return offsets;
}

/// All loads come before the first store, so that they are in flight together.
template <typename Unit>
SHARDWRIGHT_KERNEL_CODE void copy_units(const Piece& piece, std::uint32_t first,
                                        const Offsets<Piece::units_per_thread>& offsets) {
    const std::byte* from = piece.from;
    std::byte* to = piece.to;
    const std::uint32_t units = piece.units;
    Unit held[Piece::units_per_thread] = {};
    SHARDWRIGHT_UNROLL
    for (int i = 0; i < Piece::units_per_thread; ++i) {
        if (first + i * warp_size < units) held[i] = read<Unit>(from + offsets.from[i]);
    }
    SHARDWRIGHT_UNROLL
    for (int i = 0; i < Piece::units_per_thread; ++i) {
        if (first + i * warp_size < units) write(to + offsets.to[i], held[i]);
    }
}

SHARDWRIGHT_KERNEL_CODE void run(const CopyKernel& kernel, std::int64_t thread, std::int64_t threads) {
    for (std::int64_t task = thread / warp_size; task < kernel.batch.tasks; task += threads / warp_size) {
        const Piece& piece = piece_with(kernel.batch, task);
        const std::uint32_t first = first_unit(piece, task, thread);
        const auto offsets = offsets_of<Piece::units_per_thread>(piece, first);
        switch (piece.unit) {
            case vector_bytes: copy_units<Words<vector_bytes>>(piece, first, offsets); break;
            case 8: copy_units<std::uint64_t>(piece, first, offsets); break;
            case 4: copy_units<std::uint32_t>(piece, first, offsets); break;
            case 2: copy_units<std::uint16_t>(piece, first, offsets); break;
            default: copy_units<std::uint8_t>(piece, first, offsets); break;
        }
    }
}

SHARDWRIGHT_KERNEL_CODE void cast_unit(const Piece& piece, std::uint32_t unit, int& overflows) {
    const Offsets<1> offsets = offsets_of<1>(piece, unit);
    const std::byte* from = piece.from + offsets.from[0];
    std::byte* to = piece.to + offsets.to[0];
    const DType from_type = piece.from_type;
    const DType to_type = piece.to_type;
    const int width = bytes_in(from_type);
    if (piece.unit == group_size) {
        const Group floats = decoded(from_type, load_group(width, from, group_size, overflows));
        store_group(bytes_in(to_type), to, group_size, encoded(to_type, width, floats, overflows));
    } else {
        const Codes<1> floats = decoded(from_type, Codes<1>{{load_one(width, from, overflows)}});
        store_one(bytes_in(to_type), to, encoded(to_type, width, floats, overflows).of[0]);
    }
}

SHARDWRIGHT_KERNEL_CODE void run(const CastKernel& kernel, std::int64_t thread, std::int64_t threads) {
    for (std::int64_t task = thread / warp_size; task < kernel.batch.tasks; task += threads / warp_size) {
        const Piece& piece = piece_with(kernel.batch, task);
        const std::uint32_t first = first_unit(piece, task, thread);
        const std::uint32_t end = lesser(piece.units, first + Piece::units_per_task);
        int overflows = 0;
        SHARDWRIGHT_DO_NOT_UNROLL
        for (std::uint32_t unit = first; unit < end; unit += warp_size) cast_unit(piece, unit, overflows);
        if (overflows > 0) add_atomically(kernel.overflows, static_cast<unsigned long long>(overflows));
    }
}

}  // namespace shardwright::gpu
