#pragma once

#include <nlohmann/json.hpp>

#include "core/base/json.h"

/// transformers 5 keeps all of RoPE in `rope_parameters`, and earlier releases in `rope_theta`, `rope_scaling` and
/// other keys at the top. The program uses the earlier spelling, which both read.
namespace shardwright {

/// Gives the settings of a language model that spelling. They keep no `rope_scaling` if they say nothing of it.
void flatten_rope(Json& settings);

/// A `rope_scaling` with its defaults spelled out and without what has no effect. Null if it does not scale.
[[nodiscard]] Json usual_rope_scaling(const Json& scaling, const Json& settings);

/// Sets a key among the settings of a language model. One of RoPE's goes where their own spelling has it.
void set_in_own_spelling(nlohmann::ordered_json& settings, const std::string& key, const Json& value);

}  // namespace shardwright
