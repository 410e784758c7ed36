#pragma once

#include <mutex>

#include "core/checkpoint/computed.h"
#include "core/checkpoint/tile_program.h"

namespace shardwright {

/// Lowers a LowRank to steps whose operands are at most about twice the size of the tile, whatever the rank.
class LowRankTerm {
public:
    /// Throws unless the factors fit `tensor`.
    LowRankTerm(const Tensor& tensor, const LowRank& product);

    void lower(const Box& tile, UpdateStep& step) const;

    /// Whether the part of the right factor that a band needs is so large that it should serve many rows.
    [[nodiscard]] bool wants_large_tiles() const;

private:
    void lower_part(const Box& part, const Box& tile, UpdateStep& step) const;
    /// Gives the same program for the same box as last time, which a TileReader then need not run again.
    [[nodiscard]] Operand right_operand(const Box& box) const;

    Tensor left_;   ///< In float32, with the rank last.
    Tensor right_;  ///< In float32, with the rank first. It varies along the tensor's last axis.
    float scale_;
    Box region_;

    mutable std::mutex mutex_;
    mutable Box latest_box_;
    mutable std::weak_ptr<const TileProgram> latest_;
};

}  // namespace shardwright
