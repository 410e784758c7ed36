#pragma once

#include "core/layout/plan.h"

namespace shardwright::checks {

/// The harm `state-lost`, if the optimizer, a scheduler or the position in the data does not reach the target although
/// no option left it out. `result` is what `plan` writes, and the plan has all omissions and notices. A format whose
/// trainer would not load state that it holds says so itself, when it adapts the checkpoint.
[[nodiscard]] Diagnostics check_training_state(const Checkpoint& result, const Plan& plan);

}  // namespace shardwright::checks
