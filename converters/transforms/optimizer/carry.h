#pragma once

#include "converters/transforms/optimizer/follow.h"
#include "converters/transforms/optimizer/form.h"
#include "core/checkpoint/select.h"

namespace shardwright::optimizer {

/// What a conversion asks for, as far as the training state is concerned.
struct Route {
    std::string_view format;
    const Checkpoint* like;
    Selection selection;
    Renaming renaming;
    recipes::Translation translation;
    std::vector<std::string> allowed;
    /// The source, if adapters have been merged into it since.
    const Model* unmerged;
};

/// Sends `model` through `transform`, and gives the result the model's training state in the form that the target
/// needs. Where the source has that form, and its entries still fit the weights after `transform`, that is all that
/// happens. So it is for state in no known form, and for a selection that cuts into the state itself.
[[nodiscard]] Transformed carry_state(Model model, const Route& route, const Transform& transform);

}  // namespace shardwright::optimizer
