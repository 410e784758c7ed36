#pragma once

#include "converters/model/model_config.h"

/// What transformers tells of the model types that have no family's file. tools/other_types.py writes it down.
namespace shardwright {

/// In the form of a family's `names`. Null if nothing is known.
[[nodiscard]] const nlohmann::ordered_json& names_of_other_type(const ModelConfig& config);

/// Whether transformers transposes or interleaves weights as it loads them, which their names and shapes need not show.
[[nodiscard]] bool is_rearranged_at_load(const ModelConfig& config);

/// The section `key` of config.json, such as "vision_config", over the defaults of the tower's own type.
[[nodiscard]] Json tower_settings(const ModelConfig& config, const std::string& key);

}  // namespace shardwright
