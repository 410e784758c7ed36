#pragma once

#include "core/checkpoint/format.h"

namespace shardwright::runs {

/// Adds the harm "one-rank-only" if `checkpoint`, from `location`, is what one rank saved, by the name of its file or
/// its folder, and another rank's is not a copy of it.
void notice_other_ranks(Checkpoint& checkpoint, const Location& location, std::span<const Format> formats);

}  // namespace shardwright::runs
