#pragma once

#include "core/analysis/check.h"
#include "core/checkpoint/format.h"
#include "core/engine/engine.h"

namespace shardwright::checks {

inline constexpr std::string_view no_companions = "No other torch.save file lies beside it";

/// Looks at the torch.save files that lie beside a checkpoint without being part of it, and that a trainer needs too:
/// the optimizer's, the scheduler's, the generators'. With an `engine`, their checksums must hold as well.
[[nodiscard]] Check check_companions(const Checkpoint& checkpoint, const Store& folder, const Engine* engine);

/// Those of them that are whole on their own and can be opened, for a caller who reads them.
[[nodiscard]] std::vector<Checkpoint> open_companions(const Checkpoint& checkpoint, const Store& folder);

}  // namespace shardwright::checks
