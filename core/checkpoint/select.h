#pragma once

#include <string>
#include <vector>

#include "core/checkpoint/checkpoint.h"

namespace shardwright {

/// A pattern is a glob over the whole name. One without wildcards also stands for everything below that name.
struct Selection {
    std::vector<std::string> include = {};  ///< Keep only what matches one of these, if there are any.
    std::vector<std::string> exclude = {};
    bool weights_only = false;  ///< Leave out optimizer state, bookkeeping and plain values.
};

/// Keeps the selected entries, and records the rest as omissions. Damage that affects only the rest goes with it, so
/// the sound part of a damaged checkpoint can be rescued. Throws if nothing is selected.
[[nodiscard]] Checkpoint select(Checkpoint checkpoint, const Selection& selection);

}  // namespace shardwright
