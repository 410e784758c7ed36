#pragma once

#include "converters/model/model.h"
#include "converters/transforms/quantize/pairs.h"

namespace shardwright {

/// `cast`, with what is known of models. Quantised weights are dequantised or refused. A quantiser's scales, and what
/// the model's family keeps in float32, are not rounded. The dtype in config.json is corrected, which transformers
/// would otherwise cast back to.
void cast_model(Model& model, DType dtype);

/// Whether a weight is stored as codes that need other tensors, such as scales.
[[nodiscard]] bool has_quantized_weights(const Checkpoint& checkpoint);

}  // namespace shardwright
