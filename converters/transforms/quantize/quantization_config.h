#pragma once

#include "converters/model/model.h"

/// What config.json says about a model's quantisation.
namespace shardwright {

/// The `quantization_config` of config.json, which older releases of compressed-tensors call `compression_config`.
/// Null if there is none.
[[nodiscard]] Json quantization_config(const ModelConfig& config);

/// Whether a quantiser has left its settings in a file of their own, such as hf_quant_config.json.
[[nodiscard]] bool has_quantization_file(const Checkpoint& checkpoint);

/// Whether `quantization` is of a scheme that is known to store its weights as codes with scales. Others, such as
/// BitNet's online mode, may quantise plain weights in each forward pass.
[[nodiscard]] bool stores_codes(const Json& quantization);

/// Removes the section, and the files in which some quantisers keep it. Returns whether there was one.
bool remove_quantization_config(Model& model);

/// Whether config.json describes codes although every weight is plain, as when a quantised model's config is given for
/// weights that were trained from it.
[[nodiscard]] bool has_stale_quantization_config(const Model& model);

}  // namespace shardwright
