#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/tensor/box.h"

/// Finding which of a model's parameters an optimizer's numbers stand for.
namespace shardwright::optimizer {

/// One of the optimizer's parameters.
struct Slot {
    std::int64_t number = 0;
    std::size_t group = 0;
    /// Nothing if its state does not show it.
    std::optional<Dims> shape = std::nullopt;
    /// The first and the last of the candidates that it can be. They are the same once it is tied.
    std::size_t first = 0;
    std::size_t last = 0;
};

struct Candidates {
    std::vector<Dims> shapes;
    /// Whether each group has its parameters in the order of these, as it does when it was filtered from
    /// `named_parameters()`.
    bool are_in_order = true;
    /// If set, whether a group may have a candidate.
    std::function<bool(std::size_t group, std::size_t candidate)> admits = {};
};

/// Narrows each of `slots`, which are in their groups' order, given that no two are the same candidate. It rules out
/// only what no assignment has. Returns false if it finds that there is none.
[[nodiscard]] bool narrow(std::span<Slot> slots, const Candidates& candidates);

}  // namespace shardwright::optimizer
