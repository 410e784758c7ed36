#pragma once

#include "core/checkpoint/checkpoint.h"

namespace shardwright {

/// Gives every real floating-point tensor the type `dtype`. Integer, boolean, complex and packed tensors stay as they
/// are, and tied tensors stay tied.
[[nodiscard]] Checkpoint cast(Checkpoint checkpoint, DType dtype);

}  // namespace shardwright
