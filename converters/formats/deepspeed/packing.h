#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/checkpoint/entry.h"

namespace shardwright::deepspeed {

struct Parameter {
    std::string name;
    Dims shape;

    bool operator==(const Parameter&) const = default;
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

    /// The elements of a parameter from `first` on, in C order, which lie at `offset` in a rank's part of the vector.
    struct Run {
        std::int64_t first = 0;
        std::int64_t count = 0;
        std::int64_t offset = 0;
    };

    /// Stages 1 and 2: a vector for each group, cut as a whole into its number of `parts`. `gaps` is empty, or lists
    /// for each group the elements that are skipped after each parameter.
    [[nodiscard]] static Packing by_group(std::span<const std::vector<Parameter>> groups, std::span<const Dims> gaps,
                                          std::vector<int> parts);

    /// Stage 3: each parameter is cut on its own, and the pieces fill vectors of the given lengths exactly.
    [[nodiscard]] static Packing by_parameter(std::span<const Parameter> parameters, Dims lengths, int ranks);

    [[nodiscard]] const std::vector<Slot>& all_slots() const { return slots_; }
    [[nodiscard]] std::span<const Slot> slots_in(std::size_t vector) const;
    [[nodiscard]] std::size_t vector_count() const { return lengths_.size(); }
    /// Over how many ranks a vector is cut.
    [[nodiscard]] int parts(std::size_t vector) const { return parts_[vector]; }

    /// Of a vector on any rank, with its padding.
    [[nodiscard]] std::int64_t length(std::size_t vector) const { return lengths_[vector]; }

    /// Of one part, without the padding at a group's end.
    [[nodiscard]] std::int64_t lean_length(std::size_t vector, int part) const;

    /// Whether a tensor of `shape` can be that part of the vector, with or without that padding.
    [[nodiscard]] bool fits(std::size_t vector, int part, const Dims& shape) const;

    /// What one part holds of the parameter in `slot`. That may be nothing.
    [[nodiscard]] Run run_of(const Slot& slot, int part) const;

    /// The parameter in `slot`, out of the parts of its vector.
    [[nodiscard]] Tensor join(const Slot& slot, std::span<const Tensor> parts, Entry entry) const;

private:
    Packing(std::vector<int> parts, bool is_by_group) : parts_(std::move(parts)), is_by_group_(is_by_group) {}

    std::vector<int> parts_;
    bool is_by_group_;
    std::vector<Slot> slots_;
    Dims lengths_;
    Dims used_;  ///< By group: the elements of each group up to the end of its last parameter.
};

}  // namespace shardwright::deepspeed
