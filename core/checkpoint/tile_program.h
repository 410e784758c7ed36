#pragma once

#include <variant>

#include "core/checkpoint/entry.h"

namespace shardwright {

/// Stored elements that fill a box of a tile.
struct Piece {
    StoredArray array;  ///< Starts at the first element of the box.
    Box box;            ///< Relative to the tile.
};

/// A C-order array that a program of its own makes, for another program to use.
struct Operand {
    std::shared_ptr<const TileProgram> program;
    Dims shape;

    /// The box `box` of `tensor`.
    [[nodiscard]] static Operand of(const Tensor& tensor, const Box& box);
};

/// Computed elements that fill a box of a tile, as when a cast tensor is stacked with others.
struct Inset {
    Operand array;
    Dims strides;  ///< Through `array`, for each axis of the tile.
    Box box;       ///< Relative to the tile.
};

struct CastStep {
    DType to;
};

/// An operation on a whole tile, which every Device can run.
using TileStep = std::variant<CastStep>;

/// How to make one box of a tensor: fill it with the pieces and insets, and then apply the steps.
struct TileProgram {
    DType stored_as;
    std::vector<Piece> pieces = {};
    std::vector<TileStep> steps = {};
    std::vector<Inset> insets = {};

    [[nodiscard]] bool only_reads() const { return steps.empty() && insets.empty(); }
    /// The most bytes that one element takes on its way, summed over the levels of programs that run inside each other.
    [[nodiscard]] std::int64_t footprint() const;
};

}  // namespace shardwright
