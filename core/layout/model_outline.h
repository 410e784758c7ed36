#pragma once

#include <optional>
#include <vector>

#include "core/checkpoint/checkpoint.h"
#include "core/layout/rules.h"

namespace shardwright {

/// Which of a model's layers, or experts, a tensor is of.
struct Membership {
    /// The number in its name, if it is of one.
    std::optional<std::int64_t> number = std::nullopt;
    /// The axis that runs over them, if it is of all.
    std::optional<std::size_t> axis = std::nullopt;
    /// How many there are. 0 if the tensor is of none.
    std::int64_t count = 0;
};

/// The layers and experts of a model, as names and shapes show them.
struct ModelOutline {
    /// One for each tensor.
    std::vector<Membership> layers;
    std::vector<Membership> experts;
    /// Anything but `every` for those that lie on one end of a pipeline, whatever layers they are of.
    std::vector<Stage> ends;
    /// The length of the longest other list of layers, which is the one that a pipeline divides.
    std::int64_t layer_count = 0;
};

/// `layers` is as in `ModelRules`.
[[nodiscard]] ModelOutline outline_of(const Checkpoint& checkpoint, const Rules& rules,
                                      std::optional<std::int64_t> layers = std::nullopt);

}  // namespace shardwright
