#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/checkpoint/entry.h"

namespace shardwright::deepspeed {

struct Parameter {
    std::string name;
    Dims shape;
};

/// The parameters of a dict from names to shapes, in its order.
[[nodiscard]] std::vector<Parameter> parameters_in(ValueRef shapes);

/// Where parameters lie in the flat vectors that each rank saves. Master weights and moments are packed alike.
///
/// With `a` of 5 elements and `b` of 2 on two ranks, and `_` for padding:
///
///                       rank 0         rank 1
///     by group          a0 a1 a2 a3    a4 b0 b1 _
///     by parameter      a0 a1 a2 b0    a3 a4 _  b1
class Packing {
public:
    struct Slot : Parameter {
        std::size_t vector = 0;
        /// By group, in all ranks' vectors laid end to end. By parameter, in each rank's.
        std::int64_t offset = 0;
    };

    /// Stages 1 and 2: a vector for each group, cut as a whole. `gaps` is absent, or lists for each group the elements
    /// that are skipped after each parameter.
    [[nodiscard]] static Packing by_group(std::span<const std::vector<Parameter>> groups, ValueRef gaps, int ranks);

    /// Stage 3: each parameter is cut on its own, and the pieces fill vectors of the given lengths exactly.
    [[nodiscard]] static Packing by_parameter(std::span<const Parameter> parameters, Dims lengths, int ranks);

    [[nodiscard]] const std::vector<Slot>& slots() const { return slots_; }
    [[nodiscard]] std::size_t vector_count() const { return lengths_.size(); }

    /// Of a vector on any rank, with its padding.
    [[nodiscard]] std::int64_t length(std::size_t vector) const { return lengths_[vector]; }

    /// Whether a tensor of `shape` can be that vector of `rank`. The padding at a group's end may have been cut off.
    [[nodiscard]] bool fits(std::size_t vector, int rank, const Dims& shape) const;

    /// The parameter in `slot`, out of each rank's vector.
    [[nodiscard]] Tensor join(const Slot& slot, std::span<const Tensor> vectors, Entry entry) const;

private:
    Packing(int ranks, bool is_by_group) : ranks_(ranks), is_by_group_(is_by_group) {}

    int ranks_;
    bool is_by_group_;
    std::vector<Slot> slots_;
    Dims lengths_;
    Dims used_;  ///< By group: the elements of each group up to the end of its last parameter.
};

}  // namespace shardwright::deepspeed
