#pragma once

#include <nlohmann/json.hpp>

#include "converters/model/settings.h"
#include "core/base/json.h"

namespace shardwright::recipes {

/// What a Llama or its kin computes beyond what its weights show, whichever tool's settings said it.
struct Computation {
    double epsilon = 0;
    double rope_base = 0;
    /// As `rope_scaling` in config.json, with every default spelled out. Null for none.
    Json rope_scaling;
    /// How many tokens one attends to, itself among them.
    std::optional<std::int64_t> window;
    std::int64_t experts_per_token = 0;
    /// Whether the weights of the chosen experts sum to one.
    bool normalizes_experts = false;
    /// The settings that change it in another way, as "name=value".
    std::vector<std::string> uncarried;

    /// Megatron's defaults stand for what `trainer` does not say.
    [[nodiscard]] static Computation of_trainer(const Settings& trainer);
    /// `language` is from `language_settings`.
    [[nodiscard]] static Computation of_hf(const Settings& language);

    /// "default", "linear", "llama3", "yarn" or any other of transformers' kinds.
    [[nodiscard]] std::string rope_kind() const {
        return rope_scaling.is_null() ? "default" : rope_scaling.value("rope_type", "");
    }
};

/// Whether a built-in recipe knows all that a model of this type computes.
[[nodiscard]] bool has_known_computation(const std::string& model_type);

}  // namespace shardwright::recipes
