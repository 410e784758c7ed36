#include "converters/api/real_weights.h"

#include <nlohmann/json.hpp>

#include "converters/transforms/quantize/dequantize.h"
#include "converters/transforms/quantize/quantization_config.h"

namespace shardwright::api {

RealWeights real_weights_of(const Model& model, const Progress& progress) {
    RealWeights weights;
    const std::vector<QuantizedWeight> pairs = quantized_weights(model.checkpoint);
    if (pairs.empty()) return weights;
    const Json quantization = quantization_config(model.config);
    for (const QuantizedWeight& pair : pairs) {
        progress.throw_if_cancelled();
        RealWeight& weight = weights[pair.weight->name];
        try {
            weight.tensor = real_weight(pair, quantization);
        } catch (const Error& error) {
            weight.obstacle =
                error.kind() == ErrorKind::unsupported ? "Their scheme cannot be undone here." : error.what();
        }
    }
    return weights;
}

}  // namespace shardwright::api
