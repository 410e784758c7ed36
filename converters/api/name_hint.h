#pragma once

#include <string>

#include "core/checkpoint/checkpoint.h"

namespace shardwright::api {

/// If few tensors have the same name on both sides, a sentence with the options that would change that. Else "".
[[nodiscard]] std::string name_hint(const Checkpoint& left, const Checkpoint& right);

}  // namespace shardwright::api
