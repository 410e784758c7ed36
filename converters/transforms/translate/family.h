#pragma once

#include "converters/model/settings.h"
#include "converters/transforms/translate/matching.h"

namespace shardwright::recipes {

/// The built-in recipe for a model that has, or is to get, the names of `naming`. `side` says which it has now. Where
/// there is a `config`, its model type narrows the choice, since other families have Llama's names too.
[[nodiscard]] const Recipe& detect_family(const Checkpoint& checkpoint, const std::string& naming, Side side,
                                          const Settings& config);

}  // namespace shardwright::recipes
