#pragma once

#include "converters/model/model.h"
#include "converters/transforms/quantize/pairs.h"

namespace shardwright {

/// The float32 weight that `pair` stands for, lazily. Throws unless it is float8 with scales, or bitsandbytes' 4-bit.
[[nodiscard]] Tensor real_weight(const QuantizedWeight& pair, const Json& quantization);

/// Makes `dtype` tensors of all quantised weights. Their scales go, and so does the `quantization_config` of
/// config.json. Throws unless all of the quantisation can be undone. Float8 weights that have no scales, and no config
/// that asks for any, stay and are recorded as a harm.
void dequantize(Model& model, DType dtype);

}  // namespace shardwright
