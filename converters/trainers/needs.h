#pragma once

#include "converters/trainers/trainers.h"
#include "core/checkpoint/checkpoint.h"

namespace shardwright::runs {

/// What damage names in place of entries if it spares the weights, so that selecting those alone lifts it.
inline constexpr const char* only_training = "optimizer.*";

/// The files that `trainer` would read again, and that `step` lacks or has cut short. What it must have is told by its
/// other files, and by the step before it. `opened` is what it opened as.
[[nodiscard]] std::vector<Damage> unmet_needs(const Step& step, const Folder& folder, const Trainer& trainer,
                                              const Checkpoint& opened);

/// Why `trainer` could not go on from the sound step in `folder`, which a conversion has made one container of. "" if
/// it could.
[[nodiscard]] std::string why_unloadable(const Folder& folder, const Trainer& trainer, const Checkpoint& opened);

}  // namespace shardwright::runs
