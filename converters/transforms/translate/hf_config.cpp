#include "converters/transforms/translate/hf_config.h"

#include <algorithm>
#include <cmath>

#include "converters/model/config_json.h"
#include "converters/model/hf_family.h"
#include "converters/model/tokenizer.h"
#include "converters/transforms/translate/computation.h"
#include "converters/transforms/translate/hf_names.h"
#include "converters/transforms/translate/matching.h"
#include "converters/transforms/translate/setting_classes.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::recipes {
namespace {

bool has_one_window(const std::string& model_type) {
    return model_type == "mistral" || model_type == "mixtral";
}

Json json_or_null(std::optional<std::int64_t> number) {
    return number ? Json(*number) : Json();
}

Json biases_of(const Checkpoint& hf, const std::string& model_type) {
    if (model_type != "llama") return Json::object();
    return {{"attention_bias", weight_ending(hf, "q_proj.bias") != nullptr},
            {"mlp_bias", weight_ending(hf, "up_proj.bias") != nullptr}};
}

Json experts_of(const Checkpoint& hf, const Settings& trainer, const ModelShape& shape, const Computation& trained,
                const std::string& model_type) {
    const std::int64_t width = trainer.required_size({"moe_ffn_hidden_size", "ffn_hidden_size"});
    Json config{{"num_experts_per_tok", trained.experts_per_token}};
    if (model_type == "mixtral") {
        config.update({{"num_local_experts", shape.experts}, {"intermediate_size", width}});
        return config;
    }
    Json dense = Json::array();
    for (std::int64_t layer = 0; shape.has_unlike_layers && layer < shape.layers; ++layer) {
        if (hf.find_tensor(fmt::format("model.layers.{}.mlp.up_proj.weight", layer)) != nullptr) dense.push_back(layer);
    }
    config.update({{"num_experts", shape.experts},
                   {"moe_intermediate_size", width},
                   {"norm_topk_prob", trained.normalizes_experts},
                   {"decoder_sparse_step", 1},
                   {"mlp_only_layers", dense}});
    return config;
}

/// RoPE is in the spelling of transformers 4, which 5 reads too.
Json derived_config(const Checkpoint& hf, const Settings& trainer, const ModelShape& shape, const Computation& trained,
                    const std::string& model_type) {
    Json config{{"model_type", model_type},
                {"hidden_act", "silu"},
                {"hidden_size", trainer.required_size({"hidden_size"})},
                {"num_hidden_layers", trainer.required_size({"num_layers"})},
                {"num_attention_heads", shape.heads.query},
                {"num_key_value_heads", shape.heads.key_value},
                {"head_dim", shape.head_size},
                {"intermediate_size", trainer.required_size({"ffn_hidden_size"})},
                {"rms_norm_eps", trained.epsilon},
                {"rope_theta", trained.rope_base},
                {"tie_word_embeddings", shape.is_tied.value_or(hf.find_tensor("lm_head.weight") == nullptr)}};
    if (!trained.rope_scaling.is_null()) config["rope_scaling"] = trained.rope_scaling;
    if (const auto length = trainer.size({"max_position_embeddings", "seq_length"})) {
        config["max_position_embeddings"] = *length;
    }
    if (const Tensor* embedding = weight_ending(hf, "embed_tokens.weight")) {
        config["vocab_size"] = embedding->shape[0];
        // transformers 5 reads the first, and earlier releases the second.
        config["dtype"] = config["torch_dtype"] = name_of(embedding->dtype);
    }
    config.update(biases_of(hf, model_type));
    if (has_one_window(model_type)) config["sliding_window"] = json_or_null(trained.window);
    for (const std::string role : {"bos_token", "eos_token"}) {
        // Left out, it would be transformers' default, which is a word in most vocabularies.
        config[role + "_id"] = json_or_null(special_token_id(hf, role));
    }
    if (shape.experts > 0) config.update(experts_of(hf, trainer, shape, trained, model_type));
    return config;
}

/// A file may leave out what its class has by default, and the class of a published model has defaults of its own.
void note_assumptions(Checkpoint& hf, const Settings& trainer, const Computation& trained) {
    std::vector<std::string> assumed;
    if (!trainer.field({"layernorm_epsilon", "norm_epsilon"})) {
        assumed.push_back(fmt::format("layernorm_epsilon={}", trained.epsilon));
    }
    if (!trainer.field({"rotary_base"})) assumed.push_back(fmt::format("rotary_base={}", trained.rope_base));
    if (assumed.empty()) return;
    const std::string type = trainer.text({"_target_"});
    if (type.empty() || type.ends_with(".LlamaConfig") || type.ends_with(".GPTConfig")) {
        hf.notices.push_back(note("defaults-assumed", "config.json has Megatron's defaults for what is not in {}: {}.",
                                  trainer.label(), join(assumed, ", ")));
        return;
    }
    hf.notices.push_back(
        harm("setting-unknown", "{} leaves settings to the class {}, which may not have Megatron's defaults: {}.",
             trainer.label(), type, join(assumed, ", "))
            .with({"hf-assets", "FOLDER", "Take the config.json of the model that it was trained from"}));
}

/// Settings may have been kept in float32.
bool is_near(double one, double other) {
    return std::abs(one - other) <= 1e-6 * std::abs(other);
}

/// Corrects a config.json in what the trainer's settings state.
class ConfigCorrector {
public:
    ConfigCorrector(Checkpoint& hf, const Settings& trainer, const Computation& trained)
        : hf_(hf),
          trainer_(trainer),
          trained_(trained),
          config_(language_settings(Settings::of_hf(hf))),
          given_(Computation::of_hf(config_)),
          type_(config_.text({"model_type"})) {}

    /// Returns the config's settings that the trainer did not have, and that cannot be corrected.
    std::vector<std::string> correct() && {
        if (!has_known_computation(type_)) return given_.uncarried;
        if (trainer_.field({"layernorm_epsilon", "norm_epsilon"}) && !is_near(given_.epsilon, trained_.epsilon)) {
            set("rms_norm_eps", trained_.epsilon);
        }
        if (const std::string act = config_.text({"hidden_act"}); !act.empty() && act != "silu" && act != "swish") {
            set("hidden_act", "silu");
        }
        const Json biases = biases_of(hf_, type_);
        for (const auto& [name, is_there] : biases.items()) {
            if (is_there == true && !config_.flag({name}).value_or(false)) set(name, true);
        }
        correct_rope();
        correct_window();
        if (trainer_.size({"num_experts", "num_moe_experts"})) correct_router();
        if (!changes_.empty()) {
            hf_.notices.push_back(warning("config-corrected", "{} contradicts {}, so the target has {}.",
                                          config_.label(), trainer_.label(), join(changes_, ", ")));
        }
        return given_.uncarried;
    }

private:
    void set(const std::string& name, const Json& value) {
        config_json::edit(hf_, name, dump_json(value));
        changes_.push_back(fmt::format("{}={}", name, dump_json(value)));
    }

    void correct_rope() {
        const double base = trainer_.field({"rotary_base"}) ? trained_.rope_base : given_.rope_base;
        // Settings that have no field for scaling do not deny it.
        const bool knows_scaling = !trained_.rope_scaling.is_null() ||
                                   trainer_.mentions("seq_len_interpolation_factor") ||
                                   trainer_.mentions("rotary_seq_len_interpolation_factor");
        const bool has_other_scaling = knows_scaling && given_.rope_scaling != trained_.rope_scaling;
        if (is_near(given_.rope_base, base) && !has_other_scaling) return;
        if (!config_.field({"rope_parameters"}) || config_.field({"rope_scaling"})) {
            if (!is_near(given_.rope_base, base)) set("rope_theta", base);
            if (has_other_scaling) set("rope_scaling", trained_.rope_scaling);
            return;
        }
        Json parameters = has_other_scaling ? trained_.rope_scaling : given_.rope_scaling;
        if (parameters.is_null()) parameters["rope_type"] = "default";
        parameters["rope_theta"] = base;
        set("rope_parameters", parameters);
    }

    void correct_window() {
        if (!trainer_.mentions("window_size") || given_.window == trained_.window) return;
        // A window that no sequence has filled was never in effect.
        const auto length = trainer_.size({"seq_length"});
        if (!trained_.window && length && given_.window >= length) return;
        if (has_one_window(type_)) {
            set("sliding_window", json_or_null(trained_.window));
        } else {
            given_.uncarried.push_back(fmt::format("window_size={}", describe(trainer_.field({"window_size"}))));
        }
    }

    void correct_router() {
        if (trainer_.field({"moe_router_topk"}) && given_.experts_per_token != trained_.experts_per_token) {
            set("num_experts_per_tok", trained_.experts_per_token);
        }
        if (trainer_.field({"moe_router_pre_softmax"}) && given_.normalizes_experts != trained_.normalizes_experts &&
            type_ != "mixtral") {
            set("norm_topk_prob", trained_.normalizes_experts);
        }
    }

    Checkpoint& hf_;
    const Settings& trainer_;
    const Computation& trained_;
    Settings config_;
    Computation given_;
    std::string type_;
    std::vector<std::string> changes_;
};

/// Returns the settings that the model type cannot express.
std::vector<std::string> derive_config(Checkpoint& hf, const Settings& trainer, const ModelShape& shape,
                                       const Computation& trained, const Recipe& recipe) {
    const bool is_mistral = recipe.name == "megatron-llama" && trainer.field({"window_size"});
    const std::string type = is_mistral ? "mistral" : recipe.model_types.front();
    Json config = in_context(trainer.label(), [&] { return derived_config(hf, trainer, shape, trained, type); });
    config["architectures"] = Json::array({is_mistral ? "MistralForCausalLM" : recipe.architecture});
    set_side_file(hf, memory_source(dump_json(config, 2) + "\n", "config.json", "the derived config.json"));
    note_assumptions(hf, trainer, trained);

    std::vector<std::string> lost;
    if (trained.window && !has_one_window(type)) {
        lost.push_back("window_size=" + describe(trainer.field({"window_size"})));
    }
    if (HfFamily::of_type(type) != nullptr && !has_known_computation(type)) lost.emplace_back("a Llama's layers");
    return lost;
}

}  // namespace

void refuse_other_meanings(const Settings& trainer) {
    const std::vector<std::string> found = other_meanings_in(trainer);
    if (found.empty()) return;
    throw Error(
        ErrorKind::unsupported,
        refusal("other-meaning",
                "with {} ({}) the weights mean something else than in the families that the built-in recipes know.",
                join(found, ", "), trainer.label())
            .with({"recipe", "FILE", "Describe the model in a recipe"}));
}

void carry_settings_to_hf(Checkpoint& hf, const Settings& trainer, const ModelShape& shape, const Recipe& recipe) {
    const bool is_given = static_cast<bool>(Settings::of_hf(hf));
    if (!trainer || (!is_given && recipe.model_types.empty())) return;
    const Computation trained = Computation::of_trainer(trainer);
    std::vector<std::string> lost =
        is_given ? ConfigCorrector(hf, trainer, trained).correct() : derive_config(hf, trainer, shape, trained, recipe);
    lost.insert(lost.begin(), trained.uncarried.begin(), trained.uncarried.end());

    const auto reorders_rows = [](const Rule& rule) { return std::ranges::any_of(rule.parts, &RulePart::is_rotary); };
    if (std::ranges::any_of(recipe.rules, reorders_rows)) std::erase(lost, "rotary_interleaved=True");
    const std::string type = Settings::of_hf(hf).text({"model_type"});
    if (type == "mixtral" && !trained.normalizes_experts) lost.emplace_back("moe_router_pre_softmax=True");
    if (type == "mixtral" && shape.has_unlike_layers) lost.emplace_back("layers without experts");
    if (lost.empty()) return;
    hf.notices.push_back(
        harm("setting-not-carried",
             "As a model of the type '{}', the target may compute something else than the trainer did. "
             "Nothing carries {} between {} and config.json.",
             type, join(lost, ", "), trainer.label()));
}

void reconcile_config(Checkpoint& hf, std::optional<bool> is_tied) {
    const Settings config = Settings::of_hf(hf);
    if (!config) return;
    const auto correct = [&](const char* field, const std::string& value) {
        config_json::edit(hf, field, value);
        hf.notices.push_back(
            note("config-follows", "{} in config.json becomes {}, as the weights have it.", field, value));
    };
    const Tensor* embedding = hf.find_tensor(embedding_name_of(hf));
    if (embedding != nullptr &&
        (embedding->shape.size() != 2 || volume(embedding->shape) == 0 || embedding->shape[1] == 1)) {
        embedding = nullptr;  // It is empty or packed.
    }
    if (embedding != nullptr && language_settings(config).size({"vocab_size"}) != embedding->shape[0]) {
        // A nested config leaves out a size that is its family's default.
        config_json::edit_file(hf, "config.json", [&](nlohmann::ordered_json& json) {
            if (config.section({"text_config"})) json["text_config"]["vocab_size"] = embedding->shape[0];
        });
        correct("vocab_size", std::to_string(embedding->shape[0]));
    }
    // transformers casts to this type as it loads. Only a narrower one loses anything.
    for (const char* field : {"dtype", "torch_dtype"}) {
        const auto stated = dtype_named(config.text({field}));
        if (embedding == nullptr || !stated || *stated == embedding->dtype ||
            kind_of(embedding->dtype) != NumberKind::floating || width_of(*stated) > width_of(embedding->dtype)) {
            continue;
        }
        correct(field, json_string(name_of(embedding->dtype)));
    }
    if (is_tied && *is_tied != is_tied_by(config).value_or(false)) {
        correct("tie_word_embeddings", *is_tied ? "true" : "false");
    }
}

}  // namespace shardwright::recipes
