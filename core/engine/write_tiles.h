#pragma once

#include "core/engine/engine.h"
#include "core/engine/writer.h"

namespace shardwright {

/// Streams the tensors of `checkpoint` to the places that `plan` gives them. Each byte is read once and written once.
[[nodiscard]] Receipts write_tiles(const Engine& engine, const Checkpoint& checkpoint, const Plan& plan,
                                   const OutputFiles& files);

}  // namespace shardwright
