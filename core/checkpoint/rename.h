#pragma once

#include <string>
#include <vector>

#include "core/checkpoint/checkpoint.h"

namespace shardwright {

struct Renaming {
    /// Each is removed from the names that start with it, together with a dot that follows it. One that ends
    /// in a letter or digit must end a key there: "model" leaves model_ema.w alone.
    std::vector<std::string> strip_prefixes = {};
    /// Then each "REGEX=TEXT" replaces every match. TEXT names groups as \1 or $1. The last "=" separates the two.
    std::vector<std::string> rules = {};
};

/// Throws if two entries would get the same name.
[[nodiscard]] Checkpoint rename(Checkpoint checkpoint, const Renaming& renaming);

}  // namespace shardwright
