#pragma once

#include "core/base/json.h"
#include "core/checkpoint/checkpoint.h"

/// Quantised weights and their scales, which mean nothing apart.
namespace shardwright {

/// Finds the quantised weights of any scheme, and marks their codes, scales and other parts as belonging together. It
/// goes by the names in the files, so it comes before any selection or renaming.
void pair_quantized_tensors(Checkpoint& checkpoint);

struct QuantizedWeight {
    const Tensor* weight;  ///< The codes.
    const Tensor* scales;
    /// The further tensors that describe it, such as zero points and bitsandbytes' tables.
    std::vector<const Tensor*> companions;

    [[nodiscard]] bool is_bitsandbytes() const { return weight->quantized_with.ends_with(".absmax"); }
    /// Whether it is known that the weight is its float8 codes times its scales.
    [[nodiscard]] bool is_scaled_float8() const;
};

/// The pairs that `pair_quantized_tensors` found, under their present names. Throws if one has been parted.
[[nodiscard]] std::vector<QuantizedWeight> quantized_weights(const Checkpoint& checkpoint);

/// The weights that are stored as float8 or as integers, and for which no scales were found.
[[nodiscard]] std::vector<const Tensor*> unscaled_weights(const Checkpoint& checkpoint);

[[nodiscard]] bool is_float8(DType dtype);

/// The extents of the blocks that share a scale, from `quantization`, the `quantization_config` of config.json. Throws
/// if neither that nor the shapes settle them.
[[nodiscard]] Dims block_of(const QuantizedWeight& pair, const Json& quantization);

}  // namespace shardwright
