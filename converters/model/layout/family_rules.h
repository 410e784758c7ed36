#pragma once

#include "converters/model/model.h"
#include "core/layout/rules.h"

namespace shardwright {

/// A rule for each kind of tensor in `model` that its family describes, under the name that it has there: as saved, as
/// in transformers' memory, or inside a wrapper. None if the family is unknown.
[[nodiscard]] Rules rules_of_family(const Model& model);

}  // namespace shardwright
