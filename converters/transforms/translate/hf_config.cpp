#include "converters/transforms/translate/hf_config.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "converters/model/config_json.h"
#include "converters/model/tokenizer.h"
#include "converters/transforms/translate/matching.h"
#include "core/base/checked.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::recipes {
namespace {

/// A setting, and the values of it that a Hugging Face family shares, as lower-case `describe` gives them.
struct Expectation {
    std::string_view name;
    std::vector<std::string_view> allowed;
};

/// The settings among `expectations` that have another value, as "name=value".
std::vector<std::string> unexpected(const Settings& trainer, const std::vector<Expectation>& expectations) {
    std::vector<std::string> found;
    for (const auto& [name, allowed] : expectations) {
        const ValueRef value = trainer.field({name});
        if (!value || std::ranges::count(allowed, lower_case(describe(value))) > 0) continue;
        found.push_back(fmt::format("{}={}", name, describe(value)));
    }
    return found;
}

void refuse_other_computations(const Settings& trainer, const ModelShape& shape, const Recipe& recipe,
                               const std::string& model_type) {
    std::vector<Expectation> expectations{
        {"normalization", {"'rmsnorm'"}},
        {"activation", {"'swiglu'", "'fast-swiglu'"}},
        {"position_embedding_type", {"'rope'"}},
        {"rotary_percent", {"1.0", "1"}},
        {"rotary_percentage", {"1.0", "1"}},
        {"no_rope_freq", {}},
        {"apply_residual_connection_post_layernorm", {"false"}},
        {"transformer_block_type", {"'pre_ln'"}},
        {"qk_l2_norm", {"false"}},
        {"use_mup", {"false"}},
        {"softmax_type", {"'vanilla'"}},
        {"softmax_scale", {}},
        {"activation_func_clamp_value", {}},
        {"glu_linear_offset", {"0.0", "0"}},
        {"window_attn_skip_freq", {}},
    };
    if (model_type != "mistral" && model_type != "mixtral") expectations.push_back({"window_size", {}});
    if (shape.experts > 0) {
        expectations.insert(expectations.end(), {{"moe_router_score_function", {"'softmax'"}},
                                                 {"moe_router_topk_scaling_factor", {"1.0", "1"}},
                                                 {"moe_router_group_topk", {}},
                                                 {"moe_apply_probs_on_input", {"false"}}});
    }
    if (model_type == "mixtral") expectations.push_back({"moe_router_pre_softmax", {"false"}});
    std::vector<std::string> found = unexpected(trainer, expectations);
    const std::string activation = trainer.section({"activation_func"}).text({"_target_"});
    if (!activation.empty() && !lower_case(activation).ends_with("silu")) {
        found.push_back("activation_func=" + activation);
    }
    if (shape.has_unlike_layers && model_type == "mixtral") found.emplace_back("layers without experts");
    if (found.empty()) return;
    throw Error(ErrorKind::unsupported,
                "the tensors fit {}, but that computes something else than a model with {} ({}). If you have a "
                "config.json that fits, give it with --hf-assets.",
                recipe.architecture, join(found, ", "), trainer.label());
}

class ConfigBuilder {
public:
    ConfigBuilder(const Checkpoint& hf, const Settings& trainer, const ModelShape& shape)
        : hf_(hf), trainer_(trainer), shape_(shape) {}

    Json build(const std::string& model_type, const std::string& architecture) {
        config_ = {{"architectures", Json::array({architecture})},
                   {"model_type", model_type},
                   {"hidden_act", "silu"},
                   {"hidden_size", trainer_.required_size({"hidden_size"})},
                   {"num_hidden_layers", trainer_.required_size({"num_layers"})},
                   {"num_attention_heads", shape_.heads.query},
                   {"num_key_value_heads", shape_.heads.key_value},
                   {"head_dim", shape_.head_size},
                   {"intermediate_size", trainer_.required_size({"ffn_hidden_size"})},
                   {"rms_norm_eps", or_assumed({"layernorm_epsilon", "norm_epsilon"}, 1e-5)},
                   {"tie_word_embeddings", shape_.is_tied.value_or(hf_.find_tensor("lm_head.weight") == nullptr)}};
        if (const auto length = trainer_.size({"max_position_embeddings", "seq_length"})) {
            config_["max_position_embeddings"] = *length;
        }
        if (const Tensor* embedding = weight_ending(hf_, "embed_tokens.weight")) {
            config_["vocab_size"] = embedding->shape[0];
            // transformers 5 reads the first, and earlier releases the second.
            config_["dtype"] = config_["torch_dtype"] = name_of(embedding->dtype);
        }
        if (model_type == "llama") {
            config_["attention_bias"] = weight_ending(hf_, "q_proj.bias") != nullptr;
            config_["mlp_bias"] = weight_ending(hf_, "up_proj.bias") != nullptr;
        }
        if (model_type == "mistral" || model_type == "mixtral") add_window();
        for (const std::string role : {"bos_token", "eos_token"}) {
            // Left out, it would be transformers' default, which is a word in most vocabularies.
            const auto id = special_token_id(hf_, role);
            config_[role + "_id"] = id ? Json(*id) : Json();
        }
        add_rope();
        if (shape_.experts > 0) add_experts(model_type);
        return config_;
    }

    [[nodiscard]] const std::vector<std::string>& assumptions() const { return assumptions_; }

private:
    double assumed(std::string_view name, double megatrons_default) {
        assumptions_.push_back(fmt::format("{}={}", name, megatrons_default));
        return megatrons_default;
    }

    double or_assumed(Settings::Names names, double megatrons_default) {
        const auto value = trainer_.number(names);
        return value ? *value : assumed(*names.begin(), megatrons_default);
    }

    /// Megatron counts the earlier tokens that one sees, and Hugging Face that one too.
    void add_window() {
        const ValueRef window = trainer_.field({"window_size"});
        const bool has_window = window.has_members() && window[0].as_integer() >= 0;
        config_["sliding_window"] = has_window ? Json(checked_add(window[0].as_integer(), 1)) : Json();
    }

    /// In the spelling of transformers 4, which 5 reads too.
    void add_rope() {
        config_["rope_theta"] = or_assumed({"rotary_base"}, 10000);
        const auto nemo_factor = trainer_.number({"scale_factor"});
        if (nemo_factor ||
            trainer_.flag({"use_rope_scaling", "rope_scaling", "scale_positional_embedding"}).value_or(false)) {
            config_["rope_scaling"] = {
                {"rope_type", "llama3"},
                {"factor", nemo_factor.value_or(trainer_.number({"rope_scaling_factor"}).value_or(8))},
                {"low_freq_factor", trainer_.number({"low_freq_factor"}).value_or(1)},
                {"high_freq_factor", trainer_.number({"high_freq_factor"}).value_or(4)},
                {"original_max_position_embeddings", trainer_.size({"old_context_len"}).value_or(8192)}};
        }
        const auto stretch = trainer_.number({"rotary_seq_len_interpolation_factor", "seq_len_interpolation_factor"});
        if (!stretch || *stretch == 1) return;
        if (config_.contains("rope_scaling")) {
            throw Error(ErrorKind::unsupported, "{}: config.json cannot express two kinds of RoPE scaling at once",
                        trainer_.label());
        }
        config_["rope_scaling"] = {{"rope_type", "linear"}, {"factor", *stretch}};
    }

    void add_experts(const std::string& model_type) {
        const std::int64_t width = trainer_.required_size({"moe_ffn_hidden_size", "ffn_hidden_size"});
        const auto chosen = trainer_.size({"moe_router_topk"});
        config_["num_experts_per_tok"] = chosen ? *chosen : static_cast<std::int64_t>(assumed("moe_router_topk", 2));
        if (model_type == "mixtral") {
            config_["num_local_experts"] = shape_.experts;
            config_["intermediate_size"] = width;
            return;
        }
        config_["num_experts"] = shape_.experts;
        config_["moe_intermediate_size"] = width;
        config_["norm_topk_prob"] = !trainer_.flag({"moe_router_pre_softmax"}).value_or(false);
        config_["decoder_sparse_step"] = 1;
        config_["mlp_only_layers"] = Json::array();
        for (std::int64_t layer = 0; shape_.has_unlike_layers && layer < shape_.layers; ++layer) {
            if (hf_.find_tensor(fmt::format("model.layers.{}.mlp.up_proj.weight", layer)) == nullptr) continue;
            config_["mlp_only_layers"].push_back(layer);
        }
    }

    const Checkpoint& hf_;
    const Settings& trainer_;
    const ModelShape& shape_;
    Json config_;
    std::vector<std::string> assumptions_;
};

}  // namespace

void refuse_other_meanings(const Settings& trainer) {
    const std::vector<std::string> found = unexpected(trainer, {{"swiglu", {"true"}},
                                                                {"gated_linear_unit", {"true"}},
                                                                {"rotary_interleaved", {"false"}},
                                                                {"layernorm_zero_centered_gamma", {"false"}},
                                                                {"apply_layernorm_1p", {"false"}},
                                                                {"attention_output_gate", {"false"}},
                                                                {"multi_latent_attention", {"false"}}});
    if (found.empty()) return;
    throw Error(ErrorKind::unsupported,
                "with {} ({}) the weights mean something else than in the families that the built-in recipes know. "
                "Describe the model with --recipe.",
                join(found, ", "), trainer.label());
}

void derive_config(Checkpoint& hf, const Settings& trainer, const ModelShape& shape, const Recipe& recipe) {
    const bool is_mistral = recipe.name == "megatron-llama" && trainer.field({"window_size"});
    const std::string model_type = is_mistral ? "mistral" : recipe.model_types.front();
    refuse_other_computations(trainer, shape, recipe, model_type);

    ConfigBuilder builder(hf, trainer, shape);
    const Json config = in_context(trainer.label(), [&] {
        return builder.build(model_type, is_mistral ? "MistralForCausalLM" : recipe.architecture);
    });
    set_side_file(hf, memory_source(dump_json(config, 2) + "\n", "config.json", "the derived config.json"));
    if (builder.assumptions().empty()) return;
    hf.notices.push_back(warning("defaults-assumed", "config.json has Megatron's defaults for what is not in {}: {}.",
                                 trainer.label(), join(builder.assumptions(), ", ")));
}

void note_disagreements(Checkpoint& hf, const Settings& trainer, const Settings& config) {
    const auto compare = [&](const char* name, std::optional<double> stated, std::optional<double> trained) {
        if (!stated || !trained || *stated == *trained) return;
        hf.notices.push_back(warning("config-contradicts",
                                     "{} is {} in {}, but the model was trained with {}. It will compute otherwise.",
                                     name, *stated, config.label(), *trained));
    };
    const auto theta = config.section({"rope_parameters"}).number({"rope_theta"});
    compare("rope_theta", theta ? theta : config.number({"rope_theta"}), trainer.number({"rotary_base"}));
    compare("rms_norm_eps", config.number({"rms_norm_eps"}), trainer.number({"layernorm_epsilon", "norm_epsilon"}));
    compare("num_experts_per_tok", config.number({"num_experts_per_tok"}), trainer.number({"moe_router_topk"}));
}

void reconcile_config(Checkpoint& hf, std::optional<bool> is_tied) {
    const Settings config = Settings::of_hf(hf);
    if (!config) return;
    const auto correct = [&](const char* field, const std::string& value) {
        config_json::edit(hf, field, value);
        hf.notices.push_back(
            note("config-corrected", "{} in config.json becomes {}, as the weights have it.", field, value));
    };
    const Tensor* embedding = hf.find_tensor("model.embed_tokens.weight");
    if (embedding != nullptr && !embedding->shape.empty() && config.size({"vocab_size"}) != embedding->shape[0]) {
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
    if (is_tied && *is_tied != config.flag({"tie_word_embeddings"}).value_or(false)) {
        correct("tie_word_embeddings", *is_tied ? "true" : "false");
    }
}

}  // namespace shardwright::recipes
