#include "converters/model/layout/model_rules.h"

#include <nlohmann/json.hpp>

#include "converters/model/layout/family_rules.h"
#include "converters/model/trainer_settings.h"

namespace shardwright {
namespace {

constexpr std::string_view megatron_rules =
#include "converters/model/layout/megatron.json.inc"
    ;
constexpr std::string_view llama_rules =
#include "converters/model/layout/llama.json.inc"
    ;
constexpr std::string_view jax_rules =
#include "converters/model/layout/jax.json.inc"
    ;

/// The first of `names` that is a whole number from 1. The shapes are checked too, so settings may be lacking.
std::optional<std::int64_t> first_count(const ModelConfig& config, std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) {
        try {
            const Json count = config.value(name);
            if (count.is_number_integer() && count > 0) return count.get<std::int64_t>();
        } catch (const Error& error) {
            if (!error.has("formula")) throw;
        }
    }
    return std::nullopt;
}

}  // namespace

const Rules& usual_rules() {
    static const Rules rules = [] {
        Rules all;
        for (const std::string_view json : {megatron_rules, llama_rules, jax_rules}) {
            all.append(Rules::parse(json, "the built-in rules"));
        }
        return all;
    }();
    return rules;
}

ModelRules rules_for(const Model& model) {
    const ModelConfig& config = model.config;
    ModelRules told{.rules = rules_of_family(model), .is_gated = config.value("megatron.gated_linear_unit") == true};
    told.rules.append(usual_rules());
    const auto count = [&](const char* what, std::initializer_list<std::string_view> names, bool may_be_shared) {
        if (const auto number = first_count(config, names)) told.counts[what] = {*number, may_be_shared};
    };
    count("attention heads", {"heads", "num_attention_heads"}, false);
    count("query groups", {"kv_heads", "num_key_value_heads"}, true);
    count("linear attention key heads", {"linear_num_key_heads", "megatron.linear_num_key_heads"}, false);
    count("Mamba groups", {"mamba_n_groups", "n_groups", "megatron.mamba_num_groups"}, false);
    // Files number the layers for multi-token prediction after the model's own. A HybridModel does not, and has
    // two layers for each that the config counts.
    if (first_count(config, {"num_nextn_predict_layers"}) &&
        find_weight_ending(model.checkpoint, "decoder.final_norm.weight") == nullptr) {
        told.layers = first_count(config, {"layers", "num_hidden_layers"});
    }
    return told;
}

Layout layout_for(const Model& model, Mesh mesh) {
    return {.mesh = std::move(mesh), .model = rules_for(model)};
}

}  // namespace shardwright
