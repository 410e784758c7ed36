#pragma once

#include "core/checkpoint/entry.h"

namespace shardwright {

/// Makes a tensor of boxes of others, which may be transformed ones. Nothing is read or copied. Stacking, splitting,
/// interleaving, transposing and padding are all this.
///
/// The result's shards are those of its parts, moved to their new places, so a difference can still be traced to a
/// file.
class TensorComposer {
public:
    /// For each axis of the composed tensor, the axis of the part that runs along it, or `no_axis` where the part has
    /// extent 1.
    using AxisMap = std::vector<int>;
    static constexpr int no_axis = -1;

    TensorComposer(DType dtype, Dims shape);

    /// Puts the box `part` of `from` at `origin`. Their last axes line up, and whichever has more axes has extent 1 on
    /// the leading ones.
    void place(const Tensor& from, const Box& part, const Dims& origin);
    /// The same with the axes in any order. Those of `part` that `axes` does not name must have extent 1.
    void place(const Tensor& from, const Box& part, const Dims& origin, const AxisMap& axes);
    /// Its shard has a `file` called "(padding)", and no rank.
    void place_zeros(const Box& box);

    /// Throws unless what was placed holds every element once.
    [[nodiscard]] Tensor finish(Entry entry) &&;

    struct Patch {
        std::shared_ptr<const TensorSource> source;
        Box part;
        AxisMap axes;
        Box box;  ///< In the composed tensor.
    };

private:
    DType dtype_;
    Dims shape_;
    std::vector<Patch> patches_;
};

/// The box `part` of `tensor`, under the same name, without its first `dropped_axes` axes, which must have extent 1.
[[nodiscard]] Tensor sliced(const Tensor& tensor, const Box& part, std::size_t dropped_axes = 0);

/// As `torch.permute`.
[[nodiscard]] Tensor permuted(const Tensor& tensor, const TensorComposer::AxisMap& axes);

/// Cut off, or continued with zeros, so that `axis` has the extent `length`.
[[nodiscard]] Tensor resized(const Tensor& tensor, std::size_t axis, std::int64_t length);

/// `tensor` with the box at `origin` replaced by all of `part`, lined up as by `TensorComposer::place`.
[[nodiscard]] Tensor overlaid(const Tensor& tensor, const Tensor& part, const Dims& origin);

}  // namespace shardwright
