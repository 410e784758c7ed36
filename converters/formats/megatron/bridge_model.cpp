#include "converters/formats/megatron/bridge_model.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "converters/containers/yaml.h"
#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/layout_settings.h"
#include "converters/formats/megatron/local_names.h"
#include "converters/formats/megatron/tower_class.h"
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

/// The class for Gemma's layers is Megatron-Bridge's own, and its config is not nested.
std::optional<Json> model_section(const Model& model, const TrainerSettings& settings) {
    Json fields = config_fields(model.checkpoint, settings);
    fields["should_pad_vocab"] = false;
    if (has_tower(model.checkpoint)) {
        const auto tower = tower_class(model, "bridge", {{"fields", fields}, {"built", built_model(fields)}});
        return tower ? std::optional(tower->model) : std::nullopt;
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

void add_run_config(Checkpoint& checkpoint, const ConversionOptions& options) {
    if (side_file(checkpoint, run_config_name) || embedding_rows(checkpoint) == 0) return;
    // Only the args of a real job have all that Megatron-Bridge reads from them.
    if (checkpoint.settings.plain().find("tokenizer_type")) return;
    const TrainerSettings settings = TrainerSettings::of(checkpoint);
    if (!settings || !settings.states("num_attention_heads")) return;
    report_what_only_nemo_has(checkpoint, settings);
    const std::optional<Json> model = model_section(model_in(checkpoint, options), settings);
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
