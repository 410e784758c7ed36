#pragma once

#include "converters/model/model.h"
#include "core/analysis/check.h"

namespace shardwright::checks {

/// Holds the names and shapes of a language model's weights, and the number of its layers and experts, against its
/// config.json or its trainer's saved arguments. `model` must be whole and have the names in its files.
/// With `follows_rules`, a trainer's save is also translated, to find each weight of its family that it lacks.
[[nodiscard]] Check check_config(Model model, bool follows_rules = false);

}  // namespace shardwright::checks
