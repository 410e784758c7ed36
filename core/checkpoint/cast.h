#pragma once

#include <functional>

#include "core/checkpoint/checkpoint.h"

namespace shardwright {

/// Gives the model's real floating-point tensors the type `dtype`, except those that `stays` takes. Optimizer state,
/// bookkeeping, and integer, boolean, complex and packed tensors stay as they are. Tied tensors stay tied. A result in
/// 8 bits, and weights that cannot be reached, are recorded as harms.
[[nodiscard]] Checkpoint cast(Checkpoint checkpoint, DType dtype, const std::function<bool(const Tensor&)>& stays = {});

/// Throws unless `tensor` is of a real floating-point type.
[[nodiscard]] Tensor cast(Tensor tensor, DType dtype);

/// Throws, for the user, unless tensors can be cast to `dtype`.
void require_cast_target(DType dtype);

}  // namespace shardwright
