#include "converters/formats/megatron/bridge_model.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "converters/containers/yaml.h"
#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/layout_settings.h"
#include "converters/formats/megatron/local_names.h"
#include "converters/model/model_config.h"
#include "converters/model/tokenizer.h"
#include "core/base/text.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::megatron {
namespace {

/// The fields of the model's own config. All others are its transformer's.
constexpr auto outer_fields = std::to_array<const char*>(
    {"hybrid_layer_pattern", "make_vocab_size_divisible_by", "position_embedding_type", "rope_scaling",
     "rope_scaling_factor", "rotary_base", "rotary_percent", "seq_len_interpolation_factor", "seq_length",
     "share_embeddings_and_output_weights", "should_pad_vocab", "vocab_size"});

std::string in_bridge(std::string_view name) {
    return fmt::format("megatron.bridge.{}", name);
}

/// Megatron Core's own GPTModel or HybridModel.
Json built_model(Json fields) {
    const bool is_hybrid = fields.contains("hybrid_layer_pattern");
    const bool is_latent = is_set(fields.value("multi_latent_attention", Json()));
    const std::string_view latent = is_latent ? "MLA" : "";
    Json model{
        {"_builder_", in_bridge(is_hybrid ? "models.hybrid.hybrid_builder.BridgeHybridModelBuilder"
                                          : "models.gpt.gpt_builder.GPTModelBuilder")},
        {"_target_", in_bridge(is_hybrid ? fmt::format("models.hybrid.model_config.BridgeHybrid{}ModelConfig", latent)
                                         : fmt::format("models.gpt.model_config.BridgeGPT{}ModelConfig", latent))}};
    for (const std::string name : outer_fields) {
        // Latent attention takes these from the transformer.
        if (!fields.contains(name) || (is_latent && name.starts_with("rotary_"))) continue;
        model[name] = fields[name];
        fields.erase(name);
    }
    if (is_hybrid) fields["is_hybrid_model"] = true;
    fields["_target_"] = in_bridge(fmt::format("models.transformer_config.{}TransformerConfig", latent));
    model["transformer"] = std::move(fields);
    return model;
}

/// Megatron-Bridge's own class for a model with a vision tower, and that of transformers for the tower's config.
struct TowerProvider {
    std::string_view model_type;
    const char* provider;
    const char* vision_config;
};

constexpr auto tower_providers = std::to_array<TowerProvider>({
    {"gemma3", "gemma_vl.gemma3_vl_provider.Gemma3VLModelProvider", "siglip.configuration_siglip.SiglipVisionConfig"},
    {"qwen2_5_vl", "qwen_vl.qwen25_vl_provider.Qwen25VLModelProvider",
     "qwen2_5_vl.configuration_qwen2_5_vl.Qwen2_5_VLVisionConfig"},
    {"qwen3_vl", "qwen_vl.qwen3_vl_provider.Qwen3VLModelProvider",
     "qwen3_vl.configuration_qwen3_vl.Qwen3VLVisionConfig"},
    {"qwen3_vl_moe", "qwen_vl.qwen3_vl_provider.Qwen3VLMoEModelProvider",
     "qwen3_vl_moe.configuration_qwen3_vl_moe.Qwen3VLMoeVisionConfig"},
    {"qwen3_5", "qwen_vl.qwen35_vl_provider.Qwen35VLModelProvider",
     "qwen3_5.configuration_qwen3_5.Qwen3_5VisionConfig"},
    {"qwen3_5_moe", "qwen_vl.qwen35_vl_provider.Qwen35VLMoEModelProvider",
     "qwen3_5_moe.configuration_qwen3_5_moe.Qwen3_5MoeVisionConfig"},
});

/// Nothing if config.json is not there, or Megatron-Bridge has no such class.
std::optional<Json> with_tower(Json fields, const Checkpoint& checkpoint) {
    const ModelConfig config = ModelConfig::of(checkpoint, *Families::with());
    const std::string type = config.given().model_type();
    const auto* row = std::ranges::find(tower_providers, type, &TowerProvider::model_type);
    Json vision = config.value("vision_config");
    if (row == tower_providers.end() || !vision.is_object() || fields.contains("hybrid_layer_pattern")) return {};
    for (const char* name : {"image_token_id", "video_token_id", "vision_start_token_id", "vision_end_token_id"}) {
        if (config.value(name).is_number()) fields[name] = config.value(name);
    }
    if (type == "gemma3") {
        vision["vision_use_head"] = false;
        fields.erase("is_vision_language");
        fields["image_token_id"] = config.value("image_token_index");
        fields["mm_tokens_per_image"] = config.value("mm_tokens_per_image");
        fields["vision_projector_config"] = {
            {"_target_", in_bridge("models.gemma_vl.modeling_gemma3_vl.Gemma3VLMultimodalProjectorConfig")},
            {"input_size", config.value("vision_config.hidden_size")},
            {"image_size", config.value("vision_config.image_size")},
            {"patch_dim", config.value("vision_config.patch_size")},
            {"tokens_per_image", config.value("mm_tokens_per_image")},
            {"hidden_size", fields["hidden_size"]}};
    }
    vision["_target_"] = fmt::format("transformers.models.{}", row->vision_config);
    fields["vision_config"] = std::move(vision);
    fields["_target_"] = in_bridge(fmt::format("models.{}", row->provider));
    return fields;
}

/// The classes for Gemma's layers and for towers are Megatron-Bridge's own, and their configs are not nested.
std::optional<Json> model_section(const Checkpoint& checkpoint, const TrainerSettings& settings) {
    Json fields = config_fields(checkpoint, settings);
    fields["should_pad_vocab"] = false;
    if (find_weight_ending(checkpoint, "language_model.embedding.word_embeddings.weight") != nullptr) {
        return with_tower(std::move(fields), checkpoint);
    }
    if (!fields.contains("interleaved_attn_pattern")) return built_model(std::move(fields));
    fields["_target_"] = in_bridge("models.gemma.gemma3_provider.Gemma3ModelProvider");
    return fields;
}

void report_what_only_nemo_has(Checkpoint& checkpoint, const TrainerSettings& settings) {
    std::vector<std::string> lost;
    for (const MegatronField& field : megatron_fields()) {
        if (field.is("only_in_nemo") && settings.has_effect(field.name) && !settings.is_default(field.name)) {
            lost.push_back(settings.text_of(field.name));
        }
    }
    if (lost.empty() || find_code(checkpoint.notices, "setting-not-carried") != nullptr) return;
    checkpoint.notices.push_back(harm("setting-not-carried",
                                      "In Megatron the model would compute something else. Nothing carries {} from {}.",
                                      join(lost, ", "), settings.label()));
}

}  // namespace

Json config_fields(const Checkpoint& checkpoint, const TrainerSettings& settings) {
    Json fields = settings.model_fields();
    // Leaving these out would mean another value, or none.
    for (const MegatronField& field : megatron_fields()) {
        const bool is_due = field.name.starts_with("yarn_") || field.name == "q_lora_rank";
        if (is_due && settings.has_effect(field.name)) fields.emplace(field.name, field.usual);
        if (field.is("only_in_nemo")) fields.erase(field.name);
    }
    const DType dtype = weights_dtype(checkpoint);
    fields.update(
        {{"vocab_size", embedding_rows(checkpoint)},
         {"share_embeddings_and_output_weights", find_weight_ending(checkpoint, "output_layer.weight") == nullptr},
         {"params_dtype", python_symbol(fmt::format("torch.{}", name_of(dtype)))},
         {"bf16", dtype == DType::bfloat16},
         {"fp16", dtype == DType::float16},
         {"transformer_impl", is_for_transformer_engine(checkpoint) ? "transformer_engine" : "local"},
         {"tensor_model_parallel_size", 1},
         {"pipeline_model_parallel_size", 1}});
    for (const char* name : {"attention_dropout", "hidden_dropout"}) {
        const ValueRef stated = checkpoint.settings.plain().find(name);
        fields[name] = stated.is(ValueKind::real) ? stated.as_real() : 0.0;
    }
    if (fields.contains("mtp_num_layers")) fields["mtp_loss_scaling_factor"] = 0.1;
    return fields;
}

void add_run_config(Checkpoint& checkpoint) {
    if (side_file(checkpoint, run_config_name) || embedding_rows(checkpoint) == 0) return;
    // Only the args of a real job have all that Megatron-Bridge reads from them.
    if (checkpoint.settings.plain().find("tokenizer_type")) return;
    const TrainerSettings settings = TrainerSettings::of(checkpoint);
    if (!settings || !settings.states("num_attention_heads")) return;
    report_what_only_nemo_has(checkpoint, settings);
    const std::optional<Json> model = model_section(checkpoint, settings);
    if (!model) {
        checkpoint.notices.push_back(
            warning("no-run-config",
                    "No class of Megatron-Bridge's is known for this model and its tower, so the "
                    "target has no run_config.yaml. The job must build the model."));
        return;
    }
    Json config{{"_target_", in_bridge("training.config.ConfigContainer")},
                {"checkpoint",
                 {{"_target_", in_bridge("training.config.CheckpointConfig")},
                  {"ckpt_format", "torch_dist"},
                  {"fully_parallel_save", true},
                  {"save_optim", true},
                  {"save_rng", true}}},
                {"model", *model}};
    if (recipes::has_tokenizer(checkpoint)) {
        config["tokenizer"] = {{"_target_", in_bridge("training.tokenizers.config.TokenizerConfig")},
                               {"tokenizer_type", "HuggingFaceTokenizer"}};
    }
    set_side_file(checkpoint, memory_source(yaml_text(config), run_config_name, settings.label()));
}

}  // namespace shardwright::megatron
