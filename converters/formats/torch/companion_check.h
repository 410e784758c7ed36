#pragma once

#include "core/analysis/check.h"
#include "core/checkpoint/format.h"
#include "core/engine/engine.h"

namespace shardwright::checks {

inline constexpr std::string_view no_companions = "No other torch.save file lies beside it";

/// Throws at the first tensor or value that cannot be read or fails its checksum.
void read_everything(const Checkpoint& checkpoint, const Engine& engine);

/// Looks at the torch.save files that lie beside a checkpoint without being part of it, and that a trainer needs too:
/// the optimizer's, the scheduler's, the generators'. With an `engine`, their checksums must hold as well.
[[nodiscard]] Check check_companions(const Checkpoint& checkpoint, const Store& folder, const Engine* engine);

}  // namespace shardwright::checks
