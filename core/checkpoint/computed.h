#pragma once

#include <variant>

#include "core/checkpoint/entry.h"
#include "core/checkpoint/update_tally.h"

/// Tensors that are computed of others, tile by tile as they are read. Each result keeps the name of the first
/// argument. Floating-point arguments may have any dtype. Shapes that do not agree are Errors.
namespace shardwright {

/// A float32 tensor of numbers that are at hand.
[[nodiscard]] Tensor constant_tensor(const std::string& name, const Dims& shape, std::span<const float> values);

/// As `torch.flatten`, for `count` axes from `axis`, which the tensor must have.
[[nodiscard]] Tensor flattened(const Tensor& tensor, std::size_t axis, std::size_t count);

/// As `torch.unflatten`.
[[nodiscard]] Tensor unflattened(const Tensor& tensor, std::size_t axis, const Dims& extents);

/// The `count` entries of `table` that a vector of bytes names, in float32. With 4 `bits` a byte holds two codes, the
/// first in its high half.
[[nodiscard]] Tensor looked_up(const Tensor& codes, int bits, std::int64_t count, const Tensor& table);

/// One scale for each block of a tensor. The blocks at its far edges may be partial.
struct BlockScales {
    Tensor scales;
    Dims block;
    /// Is added after scaling. Unlike +0, this changes no number.
    float offset = -0.0F;
};

/// In float32.
[[nodiscard]] Tensor scaled(const Tensor& tensor, const BlockScales& scales);

/// `scale` times a product of two factors, summed over their rank. Before its last axis, which is the rank, a factor
/// has the axes of the tensor, with extent 1 along those that it does not vary along.
struct LowRank {
    Tensor first;
    Tensor second;
    float scale = 1;
    /// Where the product goes, if it is smaller than the tensor, as one layer is in a stack. Otherwise empty.
    Dims origin = {};
};

using Change = std::variant<LowRank, BlockScales>;

/// `tensor` after the changes, which are made in float32 and rounded once, to `dtype`. Reading it adds to `tally`.
[[nodiscard]] Tensor updated(const Tensor& tensor, const std::vector<Change>& changes, DType dtype,
                             std::shared_ptr<UpdateTally> tally = std::make_shared<UpdateTally>());

}  // namespace shardwright
