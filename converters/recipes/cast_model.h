#pragma once

#include "core/checkpoint/checkpoint.h"

namespace shardwright {

/// Sets `quantized_with` on each 8-bit weight that has scales beside it, and on those scales. It goes by the names in
/// the files, so it comes before any selection or renaming.
void pair_quantized_tensors(Checkpoint& checkpoint);

/// `cast`, with what is known of models: it refuses to part quantised weights from their scales, and it corrects the
/// dtype in config.json, which transformers would otherwise cast back to.
[[nodiscard]] Checkpoint cast_model(Checkpoint checkpoint, DType dtype);

}  // namespace shardwright
