#include "converters/transforms/translate/computation.h"

#include <algorithm>

#include "converters/transforms/translate/recipe.h"
#include "converters/transforms/translate/setting_classes.h"
#include "core/base/checked.h"

namespace shardwright::recipes {
namespace {

Json linear_scaling(std::optional<double> factor) {
    return factor.value_or(1) == 1 ? Json() : Json{{"rope_type", "linear"}, {"factor", factor.value_or(1)}};
}

Json llama3_scaling(const Settings& settings, Settings::Names factor, std::string_view length) {
    return {{"rope_type", "llama3"},
            {"factor", settings.number(factor).value_or(8)},
            {"low_freq_factor", settings.number({"low_freq_factor"}).value_or(1)},
            {"high_freq_factor", settings.number({"high_freq_factor"}).value_or(4)},
            {"original_max_position_embeddings", settings.size({length}).value_or(8192)}};
}

Json yarn_scaling(const Settings& settings, double factor, std::int64_t length) {
    return {{"rope_type", "yarn"},
            {"factor", factor},
            {"original_max_position_embeddings", length},
            {"beta_fast", settings.number({"yarn_beta_fast", "beta_fast"}).value_or(32)},
            {"beta_slow", settings.number({"yarn_beta_slow", "beta_slow"}).value_or(1)},
            {"truncate", settings.flag({"yarn_correction_range_round_to_int", "truncate"}).value_or(true)}};
}

void add_uncarried(Computation& computation, const Settings& settings, std::string_view name) {
    computation.uncarried.push_back(fmt::format("{}={}", name, describe(settings.field({name}))));
}

void read_trainers_rope(Computation& computation, const Settings& trainer) {
    computation.rope_base = trainer.number({"rotary_base"}).value_or(10000);
    Json& scaling = computation.rope_scaling;
    if (trainer.text({"position_embedding_type"}) == "yarn") {
        scaling =
            yarn_scaling(trainer, trainer.number({"yarn_rotary_scaling_factor", "rotary_scaling_factor"}).value_or(1),
                         trainer.size({"yarn_original_max_position_embeddings"}).value_or(4096));
        for (const auto& [name, neutral] :
             {std::pair("mscale", 1.0), {"yarn_mscale", 1.0}, {"mscale_all_dim", 0.0}, {"yarn_mscale_all_dim", 0.0}}) {
            if (trainer.number({name}).value_or(neutral) != neutral) add_uncarried(computation, trainer, name);
        }
    } else if (trainer.number({"scale_factor"}) ||
               trainer.flag({"use_rope_scaling", "rope_scaling", "scale_positional_embedding"}).value_or(false)) {
        scaling = llama3_scaling(trainer, {"scale_factor", "rope_scaling_factor"}, "old_context_len");
    }
    for (const char* name : {"rotary_seq_len_interpolation_factor", "seq_len_interpolation_factor"}) {
        const Json stretched = linear_scaling(trainer.number({name}));
        if (scaling.is_null()) scaling = stretched;
        if (!stretched.is_null() && scaling != stretched) add_uncarried(computation, trainer, name);
    }
}

void read_hf_rope(Computation& computation, const Settings& language) {
    const Settings rope = language.section({"rope_scaling", "rope_parameters"});
    computation.rope_base = rope.number({"rope_theta"}).value_or(language.number({"rope_theta"}).value_or(10000));
    if (rope.number({"partial_rotary_factor"}).value_or(1) != 1) {
        add_uncarried(computation, rope, "partial_rotary_factor");
    }
    const std::string kind = rope.text({"rope_type", "type"});
    if (kind == "linear") {
        computation.rope_scaling = linear_scaling(rope.number({"factor"}));
    } else if (kind == "llama3") {
        computation.rope_scaling = llama3_scaling(rope, {"factor"}, "original_max_position_embeddings");
    } else if (kind == "yarn") {
        const std::int64_t longest = language.size({"max_position_embeddings"}).value_or(1);
        const std::int64_t length = rope.size({"original_max_position_embeddings"}).value_or(longest);
        const double ratio = static_cast<double>(longest) / static_cast<double>(length);
        computation.rope_scaling = yarn_scaling(rope, rope.number({"factor"}).value_or(ratio), length);
        for (const char* name : {"attention_factor", "mscale_all_dim"}) {
            if (rope.number({name}).value_or(0) != 0) add_uncarried(computation, rope, name);
        }
    } else if (!kind.empty() && kind != "default") {
        computation.rope_scaling = {{"rope_type", kind}};
    }
}

/// Llama has none, Mistral's is in all layers, and Qwen's in those that `layer_types` or `max_window_layers` name.
void read_hf_window(Computation& computation, const Settings& language) {
    const std::string type = language.text({"model_type"});
    if (type == "llama" || !language.flag({"use_sliding_window"}).value_or(true)) return;
    computation.window = language.size({"sliding_window"});
    if (!computation.window || (type != "qwen2" && type != "qwen3")) return;
    const std::int64_t layers = language.size({"num_hidden_layers"}).value_or(0);
    std::int64_t full = std::min(language.size({"max_window_layers"}).value_or(0), layers);
    if (const ValueRef kinds = language.field({"layer_types"}); kinds.is(ValueKind::list)) {
        full = 0;
        for (std::size_t i = 0; i < kinds.size(); ++i) full += describe(kinds[i]) == "'full_attention'" ? 1 : 0;
    }
    if (full > 0) computation.window.reset();
    if (full > 0 && full < layers) computation.uncarried.emplace_back("a sliding_window in only some layers");
}

}  // namespace

Computation Computation::of_trainer(const Settings& trainer) {
    Computation computation;
    computation.uncarried = uncarried_in_trainer(trainer);
    computation.epsilon = trainer.number({"layernorm_epsilon", "norm_epsilon"}).value_or(1e-5);
    read_trainers_rope(computation, trainer);
    // Megatron counts the earlier tokens that one sees, and then the later ones.
    if (const ValueRef window = trainer.field({"window_size"})) {
        const bool is_causal = window.has_members() && window.size() == 2 && window[1].as_integer() == 0;
        if (!is_causal) add_uncarried(computation, trainer, "window_size");
        if (is_causal && window[0].as_integer() >= 0) computation.window = checked_add(window[0].as_integer(), 1);
    }
    computation.experts_per_token = trainer.size({"moe_router_topk"}).value_or(2);
    computation.normalizes_experts = !trainer.flag({"moe_router_pre_softmax"}).value_or(false);
    return computation;
}

Computation Computation::of_hf(const Settings& language) {
    Computation computation;
    computation.uncarried = uncarried_in_hf(language);
    computation.epsilon = language.number({"rms_norm_eps"}).value_or(1e-6);
    read_hf_rope(computation, language);
    read_hf_window(computation, language);
    computation.experts_per_token = language.size({"num_experts_per_tok"}).value_or(0);
    const std::string type = language.text({"model_type"});
    computation.normalizes_experts = type == "mixtral" || language.flag({"norm_topk_prob"}).value_or(false);
    if (!has_known_computation(type)) {
        computation.uncarried.insert(computation.uncarried.begin(), fmt::format("model_type='{}'", type));
    }
    return computation;
}

bool has_known_computation(const std::string& model_type) {
    return std::ranges::any_of(built_in_recipes(), [&](const Recipe& recipe) {
        return std::ranges::count(recipe.model_types, model_type) > 0;
    });
}

}  // namespace shardwright::recipes
