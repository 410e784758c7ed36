#pragma once

#include "core/checkpoint/checkpoint.h"

namespace shardwright {

/// Gives every real floating-point tensor the type `dtype`. Integer, boolean, complex and packed tensors stay as they
/// are, and tied tensors stay tied.
[[nodiscard]] Checkpoint cast(Checkpoint checkpoint, DType dtype);

/// Throws unless `tensor` is of a real floating-point type.
[[nodiscard]] Tensor cast(Tensor tensor, DType dtype);

/// Throws, for the user, unless tensors can be cast to `dtype`.
void require_cast_target(DType dtype);

}  // namespace shardwright
