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
    /// The reason that is recorded for that.
    std::string why_weights_only = "left out by --weights-only";
};

/// Keeps the selected entries, and records the rest as omissions. Damage and notices that concern only the rest go with
/// it, so the sound part of a damaged checkpoint can be rescued. Throws if nothing is selected. A pattern that matches
/// nothing is a harm.
[[nodiscard]] Checkpoint select(Checkpoint checkpoint, const Selection& selection);

/// That harm, here and in a renaming. Its one entry is the pattern.
inline constexpr Code pattern_unmatched = "pattern-unmatched";

/// Throws for those harms alone, which spoil even a look at a checkpoint.
void refuse_unmatched_patterns(std::span<const Diagnostic> notices, std::span<const std::string> allowed);

}  // namespace shardwright
