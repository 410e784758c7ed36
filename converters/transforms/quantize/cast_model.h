#pragma once

#include "converters/transforms/quantize/pairs.h"
#include "core/checkpoint/checkpoint.h"

namespace shardwright {

/// `cast`, with what is known of models: quantised weights are dequantised, or refused if `dtype` has only 8 bits, and
/// the dtype in config.json is corrected, which transformers would otherwise cast back to.
[[nodiscard]] Checkpoint cast_model(Checkpoint checkpoint, DType dtype);

}  // namespace shardwright
