#pragma once

#include "core/analysis/statistics.h"

namespace shardwright::checks {

/// The sharded tensors whose rows go beyond the vocabulary that the checkpoint's settings, config or tokenizer state.
/// None if those are silent or cannot be read.
[[nodiscard]] TrueRows true_rows_of(const Checkpoint& checkpoint);

}  // namespace shardwright::checks
