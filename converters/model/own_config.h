#pragma once

#include "core/checkpoint/checkpoint.h"

namespace shardwright::recipes {

/// Whether the config.json that was saved with `checkpoint` makes the model compute otherwise than `given` does, as
/// after training for a longer context. It is then the truth, and a warning says so.
[[nodiscard]] bool keeps_own_config(Checkpoint& checkpoint, const ByteSource& given);

}  // namespace shardwright::recipes
