#pragma once

#include <optional>

#include "core/checkpoint/checkpoint.h"

namespace shardwright::api {

/// If few tensors have the same name on both sides, a warning whose remedies together would change that.
[[nodiscard]] std::optional<Diagnostic> name_hint(const Checkpoint& left, const Checkpoint& right);

}  // namespace shardwright::api
