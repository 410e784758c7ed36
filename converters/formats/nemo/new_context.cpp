#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "converters/containers/yaml.h"
#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/bridge_model.h"
#include "converters/formats/megatron/layout_settings.h"
#include "converters/formats/megatron/tower_class.h"
#include "converters/formats/nemo/context.h"
#include "converters/formats/nemo/fiddle.h"
#include "converters/model/model_config.h"
#include "converters/model/side_file_kinds.h"
#include "converters/model/tokenizer.h"
#include "core/base/text.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::nemo {
namespace {

constexpr const char* tokenizer_folder = "nemo_tokenizer";

/// The fields that describe a model and that every config of NeMo 2.7 takes.
constexpr std::string_view common_fields =
    "num_layers hidden_size ffn_hidden_size num_attention_heads num_query_groups kv_channels normalization "
    "layernorm_epsilon layernorm_zero_centered_gamma activation_func gated_linear_unit glu_linear_offset "
    "activation_func_clamp_value add_bias_linear add_qkv_bias qk_layernorm softmax_scale softmax_type window_size "
    "window_attn_skip_freq position_embedding_type rotary_base rotary_percent rotary_interleaved no_rope_freq "
    "mrope_section "
    "seq_len_interpolation_factor apply_residual_connection_post_layernorm num_moe_experts moe_ffn_hidden_size "
    "moe_router_topk moe_router_score_function moe_router_enable_expert_bias moe_router_topk_scaling_factor "
    "moe_router_num_groups moe_router_group_topk moe_router_load_balancing_type moe_router_pre_softmax "
    "moe_shared_expert_intermediate_size moe_apply_probs_on_input moe_layer_freq mtp_num_layers seq_length vocab_size "
    "make_vocab_size_divisible_by share_embeddings_and_output_weights";

/// A model and its config in nemo.collections.llm.gpt.model. NeMo's exporters go by the model's class.
struct NemoClass {
    /// A formula over the settings and config.json's `model_type`.
    const char* suits;
    const char* module;
    const char* model;
    const char* config;
    /// Those that it takes beside the common ones.
    std::string_view fields = {};
};

/// The first that suits counts.
constexpr auto nemo_classes = std::to_array<NemoClass>({
    {"hybrid_layer_pattern", "ssm", "MambaModel", "NemotronHConfigBase",
     "hybrid_layer_pattern mamba_state_dim mamba_head_dim mamba_num_groups mamba_num_heads"},
    {"multi_latent_attention", "deepseek", "DeepSeekModel", "DeepSeekConfig",
     "multi_latent_attention q_lora_rank kv_lora_rank qk_head_dim qk_pos_emb_head_dim v_head_dim rope_type "
     "rotary_scaling_factor original_max_position_embeddings beta_fast beta_slow mscale mscale_all_dim"},
    {"interleaved_attn_pattern", "gemma3", "Gemma3Model", "Gemma3Config4B",
     "interleaved_attn_pattern rope_scaling_factor"},
    {"position_embedding_type == 'yarn'", "gpt_oss", "GPTOSSModel", "GPTOSSConfig",
     "yarn_rotary_scaling_factor yarn_original_max_position_embeddings yarn_beta_fast yarn_beta_slow yarn_mscale "
     "yarn_mscale_all_dim yarn_correction_range_round_to_int"},
    {"rope_scaling", "llama", "LlamaModel", "Llama31Config",
     "rope_scaling rope_scaling_factor low_freq_factor high_freq_factor old_context_len"},
    {"model_type == 'llama'", "llama", "LlamaModel", "LlamaConfig"},
    {"model_type == 'mistral'", "mistral", "MistralModel", "MistralConfig7B"},
    {"model_type == 'mixtral'", "mixtral", "MixtralModel", "MixtralConfig"},
    {"model_type == 'qwen2'", "qwen2", "Qwen2Model", "Qwen2Config"},
    {"model_type == 'qwen3'", "qwen3", "Qwen3Model", "Qwen3Config"},
    {"model_type == 'qwen3_moe'", "qwen3", "Qwen3Model", "Qwen3MoEConfig"},
    {"True", "base", "GPTModel", "GPTConfig"},
});

std::string in_models(std::string_view module, std::string_view name) {
    return fmt::format("nemo.collections.llm.gpt.model.{}.{}", module, name);
}

const NemoClass& class_for(const Model& model, const TrainerSettings& settings) {
    const std::string type = model.config.given().model_type();
    const Formula::Lookup lookup = [&](std::string_view name) {
        return name == "model_type" ? Json(type) : settings.value(name);
    };
    return *std::ranges::find_if(nemo_classes, [&](const NemoClass& one) { return Formula(one.suits).holds(lookup); });
}

/// "" if NeMo has no such function.
std::string activation_in_nemo(const Json& name) {
    if (name == "silu" || name == "gelu" || name == "relu") return "torch.nn.functional." + name.get<std::string>();
    if (name == "quick_gelu") return "megatron.core.fusions.fused_bias_geglu.quick_gelu";
    if (name == "squared_relu" || name == "fast_gelu") return "megatron.core.activations." + name.get<std::string>();
    return "";
}

/// Each class has defaults of its own, so every field that has an effect is stated. Those that it does not take, and
/// that are set, go to `lost`.
void complete_fields(Json& fields, const NemoClass& chosen, const TrainerSettings& settings,
                     std::vector<std::string>& lost) {
    const std::string taken = fmt::format(" {} {} ", common_fields, chosen.fields);
    for (const MegatronField& field : megatron_fields()) {
        const std::string& name = field.name;
        if (taken.find(fmt::format(" {} ", name)) == std::string::npos) {
            if (settings.has_effect(name) && !settings.is_default(name)) lost.push_back(settings.text_of(name));
            fields.erase(name);
        } else if (settings.has_effect(name) && !fields.contains(name)) {
            const bool is_size = !field.size_key.empty() || field.is("only_in_nemo");
            const Json value = is_size ? settings.value(name) : field.usual;
            if (!value.is_null() || name.starts_with("window_")) fields[name] = value;
        }
    }
}

/// Null where the class's own will do. That has Transformer Engine's layers if it is installed, and makes all alike.
Json layer_spec(const Json& fields) {
    const bool is_local = fields.at("transformer_impl") == "local";
    if (!fields.contains("num_moe_experts") && !fields.contains("multi_latent_attention")) {
        return is_local ? megatron::python_symbol(in_models("base", "local_layer_spec")) : Json();
    }
    return {{"_target_", "megatron.core.models.gpt.gpt_layer_specs.get_gpt_decoder_block_spec"},
            {"_partial_", true},
            {"normalization", fields.value("normalization", Json())},
            {"use_transformer_engine", !is_local}};
}

Json nemo_config(const Checkpoint& checkpoint, const NemoClass& chosen, const TrainerSettings& settings,
                 std::vector<std::string>& lost) {
    Json fields = megatron::config_fields(checkpoint, settings);
    complete_fields(fields, chosen, settings, lost);
    fields["_target_"] = in_models(chosen.module, chosen.config);
    if (fields.contains("activation_func")) {
        const std::string function = activation_in_nemo(fields["activation_func"]);
        if (function.empty()) lost.push_back(settings.text_of("activation_func"));
        fields["activation_func"] = megatron::python_symbol(function.empty() ? "torch.nn.functional.gelu" : function);
        // Megatron refuses to fuse these, and Gemma's config asks it to by default.
        if (function.starts_with("megatron.core.activations.")) fields["bias_activation_fusion"] = false;
    }
    // DeepSeek's class would scale the attention as for YaRN, also where there is none.
    if (is_set(settings.value("multi_latent_attention"))) fields.emplace("mscale_all_dim", 0.0);
    if (fields.contains("interleaved_attn_pattern")) {
        // Gemma's class would otherwise drop the causal mask, and its window does not count the present token.
        fields["is_vision_language"] = false;
        if (Json& window = fields["window_size"]; window.is_number_integer()) window = window.get<std::int64_t>() - 1;
    }
    if (fields.erase("rope_scaling") > 0) {
        fields["scale_factor"] = fields["rope_scaling_factor"];
        fields.erase("rope_scaling_factor");
    }
    if (fields.contains("hybrid_layer_pattern")) {
        const std::string pattern = settings.value("hybrid_layer_pattern").get<std::string>();
        if (pattern.find_first_not_of("M*-") != std::string::npos) {
            lost.push_back(settings.text_of("hybrid_layer_pattern"));
        }
        fields["hybrid_override_pattern"] = pattern;
        fields.erase("hybrid_layer_pattern");
    } else if (const Json spec = layer_spec(fields); !spec.is_null()) {
        fields["transformer_layer_spec"] = spec;
    }
    return fields;
}

/// Nothing for a model with a tower that NeMo has no class for.
std::optional<Json> nemo_model(const Model& model, const TrainerSettings& settings, std::vector<std::string>& lost) {
    const NemoClass& chosen = class_for(model, settings);
    const Json config = nemo_config(model.checkpoint, chosen, settings, lost);
    if (!megatron::has_tower(model.checkpoint)) {
        return Json{{"_target_", in_models(chosen.module, chosen.model)}, {"config", config}};
    }
    const Json precision{
        {"params_dtype", config.at("params_dtype")}, {"bf16", config.at("bf16")}, {"fp16", config.at("fp16")}};
    const auto tower = megatron::tower_class(model, "nemo", {{"fields", config}, {"precision", precision}});
    if (!tower) return std::nullopt;
    lost.insert(lost.end(), tower->lost.begin(), tower->lost.end());
    return tower->model;
}

/// Returns whether there is one that transformers loads.
bool copy_tokenizer(Checkpoint& checkpoint) {
    if (!recipes::tokenizer_file(checkpoint, "tokenizer_config.json") || !recipes::has_tokenizer(checkpoint)) {
        return false;
    }
    std::vector<SharedSource> copies;
    for (const SharedSource& file : checkpoint.side_files) {
        const std::string_view name = original_name(file->name());
        const SideFileKind kind = side_file_kind(name);
        if (kind >= SideFileKind::vocabulary && kind <= SideFileKind::chat_template &&
            recipes::tokenizer_file(checkpoint, name) == file) {
            copies.push_back(range_source(ByteRange::all_of(file), fmt::format("context/{}/{}", tokenizer_folder, name),
                                          file->label()));
        }
    }
    for (SharedSource& copy : copies) set_side_file(checkpoint, std::move(copy));
    return true;
}

}  // namespace

bool add_context(Checkpoint& checkpoint, const ConversionOptions& options) {
    const TrainerSettings settings = TrainerSettings::of(checkpoint);
    if (!settings || !settings.states("num_attention_heads") ||
        (checkpoint.find_tensor("module.embedding.word_embeddings.weight") == nullptr &&
         !megatron::has_tower(checkpoint))) {
        return false;
    }
    std::vector<std::string> lost;
    std::optional<Json> made = nemo_model(megatron::model_in(checkpoint, options), settings, lost);
    if (!made) return false;
    Json& model = *made;
    if (!lost.empty()) {
        checkpoint.notices.push_back(
            harm("setting-not-carried", "In NeMo 2 the model would compute something else. Nothing carries {} from {}.",
                 join(lost, ", "), settings.label())
                .with({"to", "megatron-dist", "Write it for Megatron and Megatron-Bridge"}));
    }
    if (copy_tokenizer(checkpoint)) {
        model["tokenizer"] = {
            {"_target_", "nemo.collections.common.tokenizers.huggingface.auto_tokenizer.AutoTokenizer"},
            {"pretrained_model_name", tokenizer_folder}};
    }
    const Json trainer{
        {"_target_", "nemo.lightning.pytorch.trainer.Trainer"},
        {"accelerator", "cpu"},
        {"devices", 1},
        {"strategy", {{"_target_", "nemo.lightning.pytorch.strategies.megatron_strategy.MegatronStrategy"}}}};
    const Json context{{"_target_", "nemo.lightning.io.pl.TrainerContext"}, {"model", model}, {"trainer", trainer}};
    set_side_file(checkpoint, memory_source(yaml_text(model), model_yaml_name, settings.label()));
    set_side_file(checkpoint, memory_source(fiddle_graph(context).dump(1), graph_name, settings.label()));
    return true;
}

}  // namespace shardwright::nemo
