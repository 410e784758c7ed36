#pragma once

#include <span>

#include "core/analysis/diff.h"
#include "core/analysis/model_map.h"
#include "core/engine/reductions.h"

namespace shardwright {

/// Two tensors, and what one pass over them has found.
struct TensorPair {
    const Tensor* left;
    const Tensor* right;
    Comparison comparison = {};
    /// Over the elements that `comparison` is of.
    Difference difference = {};
    /// The left's place in its model. If it is given, and stacked, the comparison gets its `cells`.
    const MappedTensor* mapped = nullptr;
};

/// Whether the numbers of one dtype can be held against those of the other.
[[nodiscard]] bool are_comparable(DType a, DType b);

/// The axis on which two shapes differ, if they do on exactly one.
[[nodiscard]] std::optional<std::size_t> only_differing_axis(const Dims& a, const Dims& b);

/// Both tensors cut to the shape that they have in common. Their shapes must differ on at most one axis.
[[nodiscard]] std::pair<Tensor, Tensor> common_parts(const Tensor& left, const Tensor& right);

/// Fills in each pair's figures and shards, but no explanation. `on_result` may be empty.
void compare_tensors(const Engine& engine, std::span<TensorPair> pairs, const std::optional<Tolerance>& tolerance,
                     const std::function<void(const Comparison&)>& on_result);

/// "bfloat16 4096×11008"
[[nodiscard]] Compared compared_from(const Tensor& tensor);

}  // namespace shardwright
