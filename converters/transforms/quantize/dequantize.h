#pragma once

#include "converters/transforms/quantize/pairs.h"
#include "core/checkpoint/checkpoint.h"

namespace shardwright {

/// The float32 weight that `pair` stands for, lazily. Throws unless it is float8 with scales, or bitsandbytes' 4-bit.
[[nodiscard]] Tensor real_weight(const QuantizedWeight& pair, ValueRef quantization);

/// Makes `dtype` tensors of all quantised weights. Their scales go, and so does the `quantization_config` of
/// config.json. Throws unless all of the quantisation can be undone. Float8 weights that have no scales, and no config
/// that asks for any, stay and are recorded as a harm.
[[nodiscard]] Checkpoint dequantize(Checkpoint checkpoint, DType dtype);

}  // namespace shardwright
