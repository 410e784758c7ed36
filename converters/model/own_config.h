#pragma once

#include "converters/model/model.h"

namespace shardwright::recipes {

/// Whether the config.json that was saved with `model` makes the model compute otherwise than `given` does, as
/// after training for a longer context. It is then the truth, and a warning says so.
[[nodiscard]] bool keeps_own_config(Model& model, const SharedSource& given);

/// Gives the config.json of `model` what `trained` says about the computation, such as RoPE and the context's
/// length. Sizes stay, and so does a config beside a trainer's settings. Returns whether that changed it.
bool follow_trained_settings(Model& model, const ModelConfig& trained);

/// The settings by which `other` makes a model compute otherwise than `own` says, whatever its head is.
[[nodiscard]] std::vector<std::string> contradictions_of(const ModelConfig& own, const ModelConfig& other);

}  // namespace shardwright::recipes
