#pragma once

#include <functional>

#include "converters/model/optimizer_state.h"
#include "converters/transforms/translate/translate.h"

/// The state goes where its weight goes. Each kind of moment takes the weights' places in a copy of the model, and that
/// goes through the very transforms that they do. So no transform needs to know of optimizers.
namespace shardwright::optimizer {

/// One trip of a model through the transforms.
struct Pass {
    /// What stands in the weights' places. Nothing for the weights themselves.
    std::optional<recipes::Quantity> quantity = std::nullopt;
    bool is_cast = true;
    /// The state's entries are out of the model, so a pattern that was meant for them matches nothing.
    bool lacks_state = false;
};

struct Transformed {
    Model model;
    recipes::Lineage lineage;
};

using Transform = std::function<Transformed(Model, const Pass&)>;

/// Whether a moment of that key is made of gradients alone, so that a change to the weights' numbers leaves it true.
[[nodiscard]] bool is_of_gradients(std::string_view key);

/// The state of the weights in `result`, which `transform` has made of `source`. Neither has the state's entries.
/// A weight that a cast has narrowed gets a master copy if the state `keeps_masters`. The lineage of `result` gets the
/// tensors of `state`, which lead to the names that those of the new state have.
///
/// Throws "state-cannot-follow" where one weight is made of trained and frozen ones, or state that is not shaped as its
/// weight would have to be rearranged. Steps or groups that must become one and differ are a harm in `result`.
[[nodiscard]] State follow(const State& state, const Model& source, Transformed& result, const Transform& transform,
                           bool keeps_masters);

}  // namespace shardwright::optimizer
