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
struct ComputedPiece {
    Operand array;
    Dims strides;  ///< Through `array`, for each axis of the tile.
    Box box;       ///< Relative to the tile.
};

struct CastStep {
    DType to;
};

/// Fills a float32 tile with the entries of a table that codes of 4 or 8 bits name. Of two codes in a byte, the first
/// is in the high half.
struct LookupStep {
    Operand codes;  ///< Bytes.
    Operand table;  ///< float32, with an entry for every code.
    int bits;
    std::int64_t skipped;  ///< Codes that come before the tile's first.
};

/// Multiplies each block of a float32 tile by its own scale, and then adds `offset`.
struct ScaleStep {
    Operand scales;  ///< float32, one for each block that the tile touches.
    Dims block;
    Dims phase;  ///< Where the tile starts within its first block.
    float offset;
};

/// Adds `scale` times a product of two factors to a box of a float32 tile. A factor has the axes of the box, with
/// extent 1 along those that it does not vary along, and the rank: `left` after them, and `right` before.
struct LowRankStep {
    Operand left;
    Operand right;
    float scale;
    Box box;  ///< Relative to the tile.
};

class UpdateTally;

/// Takes the tile to float32, changes it, and rounds once.
struct UpdateStep {
    std::vector<std::variant<LowRankStep, ScaleStep>> changes;
    DType to;
    std::shared_ptr<UpdateTally> tally;  ///< Is told what the update and the rounding came to.
};

/// Leaves the tile as it is, and requires that it rounds to `rounded`, bit for bit. Any NaN stands for any other.
struct RoundingCheck {
    Operand rounded;
    /// Gets the number of the first element that does not, and throws.
    std::function<void(std::int64_t position)> refuse;
    DType dtype;  ///< Of `rounded`.
};

/// An operation on a whole tile, which every Device can run.
using TileStep = std::variant<CastStep, LookupStep, ScaleStep, UpdateStep, RoundingCheck>;

/// How to make one box of a tensor: fill it with the stored and computed pieces, and then apply the steps.
struct TileProgram {
    DType stored_as;
    std::vector<Piece> pieces = {};
    std::vector<TileStep> steps = {};
    std::vector<ComputedPiece> computed_pieces = {};

    [[nodiscard]] bool only_reads() const { return steps.empty() && computed_pieces.empty(); }
    /// The most bytes that one element takes on its way, summed over the levels of programs that run inside each other.
    [[nodiscard]] std::int64_t footprint() const;
};

}  // namespace shardwright
