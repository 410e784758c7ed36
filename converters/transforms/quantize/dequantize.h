#pragma once

#include "core/checkpoint/checkpoint.h"

namespace shardwright {

/// Makes `dtype` tensors, lazily, of float8 weights with scales and of bitsandbytes' 4-bit weights. Their scales go,
/// and so does the `quantization_config` of config.json. Throws for quantised weights of another kind, and for one that
/// has been parted from its scales.
[[nodiscard]] Checkpoint dequantize(Checkpoint checkpoint, DType dtype);

}  // namespace shardwright
