#pragma once

#include "converters/transforms/translate/recipe.h"
#include "core/checkpoint/entry.h"

/// The lazy transforms of one rule, in both directions.
namespace shardwright::recipes {

/// The attention heads of a model. 0 where they are not known, which is an error if a rule needs them.
struct Heads {
    std::int64_t query = 0;
    std::int64_t key_value = 0;
};

/// The Hugging Face tensors of a rule, for each place on the stacked axes, in C order.
struct PartGrid {
    Dims shape;
    std::vector<std::vector<Tensor>> cells;

    /// The place of a cell, under the names of the axes.
    [[nodiscard]] Indices indices_of(std::size_t cell, const std::vector<std::string>& axis_names) const;
};

/// The parts keep the name of `native`.
[[nodiscard]] PartGrid take_apart(const Rule& rule, const Tensor& native, std::size_t stacked_axes, const Heads& heads);

/// The reverse. The result has the name of the first part.
[[nodiscard]] Tensor put_together(const Rule& rule, const PartGrid& grid, const Heads& heads);

}  // namespace shardwright::recipes
