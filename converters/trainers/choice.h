#pragma once

#include <functional>

#include "converters/trainers/condition.h"
#include "converters/trainers/resume.h"

namespace shardwright::runs {

using Examiner = std::function<Condition(const Step&)>;

/// The step of `run` to resume from, by its trainer's rule; the reason, the steps passed over and any warnings go to
/// `result`. Null if it is NeMo's and has no finished step. Throws if what it has is broken, or if it
/// is complete and `past_end` is off.
[[nodiscard]] const Step* choose_step(const Run& run, bool past_end, const Examiner& examine, Resumption& result);

}  // namespace shardwright::runs
