#include "converters/transforms/translate/megatron_args.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/settings.h"
#include "converters/model/settings_table.h"
#include "converters/transforms/translate/translate.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::recipes {
namespace {

using Arguments = nlohmann::ordered_json;

/// What the names of a model's tensors tell of the job that builds it.
struct MegatronForm {
    explicit MegatronForm(const Checkpoint& checkpoint) {
        const auto has = [&](std::string_view ending) { return find_weight_ending(checkpoint, ending) != nullptr; };
        is_hybrid = has("decoder.final_norm.weight");
        const bool is_latent = has("linear_kv_up_proj.weight");
        tells_impl =
            !is_hybrid && !has(".A_log") && !has("indexer.k_norm.weight") && (is_latent || has("router.weight"));
        is_local = tells_impl && !has(is_latent ? "linear_kv_up_proj.layer_norm_weight" : "pre_mlp_layernorm.weight");
        for (const Tensor& tensor : checkpoint.tensors) {
            const std::string& name = tensor.name;
            has_keyed_layers = has_keyed_layers || name.find("decoder.layers.0.") != std::string::npos;
            if (name.find("mtp.layers.") != std::string::npos && role_of(tensor) == Role::model) add_mtp(tensor);
        }
    }

    void add_mtp(const Tensor& tensor) {
        static const RE2 part(
            R"(mtp\.layers\.0\.\w+\.layers\.(\d{1,3})\.(?:mlp\.(router)|(mlp)\.linear|(mixer)|self_attention))");
        if (tensor.name.ends_with(".eh_proj.weight")) mtp_layers += tensor.shape.size() == 3 ? tensor.shape[0] : 1;
        std::size_t index = 0;
        std::string router;
        std::string mlp;
        std::string mixer;
        if (!RE2::PartialMatch(tensor.name, part, &index, &router, &mlp, &mixer)) return;
        mtp_pattern.resize(std::max(mtp_pattern.size(), index + 1), '*');
        mtp_pattern[index] = !router.empty() ? 'E' : !mlp.empty() ? '-' : !mixer.empty() ? 'M' : '*';
    }

    bool is_hybrid = false;
    /// Only with experts or latent attention do the names differ with and without Transformer Engine.
    bool tells_impl = false;
    bool is_local = false;
    /// Each layer has names of its own, and is no index of a stack.
    bool has_keyed_layers = false;
    std::int64_t mtp_layers = 0;
    /// HybridModel's layers in each of them, with * for any kind of attention.
    std::string mtp_pattern;
};

ValueBuilder::Id add_argument(ValueBuilder& builder, const Arguments& value) {
    if (value.is_boolean()) return ValueBuilder::boolean(value.get<bool>());
    if (value.is_number_integer()) return builder.integer(value.get<std::int64_t>());
    if (value.is_number()) return builder.real(value.get<double>());
    if (value.is_string()) return builder.text(value.get_ref<const std::string&>());
    if (!value.is_array()) return ValueBuilder::none();
    std::vector<ValueBuilder::Id> elements;
    for (const Arguments& element : value) elements.push_back(add_argument(builder, element));
    return builder.list(elements);
}

/// `base`, or a new namespace if that is absent, with `arguments`.
Value namespace_with(ValueRef base, const Arguments& arguments) {
    ValueBuilder builder;
    std::vector<ValueBuilder::Member> members;
    for (const auto& one : arguments.items()) members.emplace_back(one.key(), add_argument(builder, one.value()));
    const ValueBuilder::Id root = base ? builder.edited(base, members) : builder.name_space(members);
    return std::move(builder).finish(root);
}

/// The arguments that tell the layers, which the two classes of model count differently.
Arguments layer_arguments(const TrainerSettings& settings, const MegatronForm& form) {
    Arguments arguments{{"num_layers", settings.value("num_layers")}};
    for (const char* name : {"linear_attention_freq", "window_attn_skip_freq", "no_rope_freq"}) {
        arguments[name] = settings.shortest(name);
    }
    if (settings.has_effect("dsa_indexer_skip_topk_offset")) {
        for (const char* name : {"dsa_indexer_topk_freq", "dsa_indexer_skip_topk_offset"}) {
            arguments[name] = settings.value(name);
        }
    }
    // Megatron stacks the layers in a checkpoint unless this is a list.
    const bool is_listed = form.has_keyed_layers && settings.has_effect("moe_layer_freq");
    arguments["moe_layer_freq"] = is_listed ? settings.value("moe_layer_freq") : Json(1);
    arguments["experimental_attention_variant"] = settings.value("experimental_attention_variant");
    arguments["hybrid_layer_pattern"] = settings.value("hybrid_layer_pattern");
    if (!arguments["hybrid_layer_pattern"].is_string()) return arguments;

    auto& pattern = arguments["hybrid_layer_pattern"].get_ref<std::string&>();
    const std::size_t attention = pattern.find_first_of("*+D");
    std::string depth = "/" + form.mtp_pattern;
    if (attention != std::string::npos) std::ranges::replace(depth, '*', pattern[attention]);
    for (std::int64_t layer = 0; layer < std::min<std::int64_t>(form.mtp_layers, 64); ++layer) pattern += depth;
    arguments["linear_attention_freq"] = nullptr;
    if (arguments["experimental_attention_variant"] == "gdn") arguments["experimental_attention_variant"] = nullptr;
    return arguments;
}

void add_activation(Arguments& arguments, const TrainerSettings& settings) {
    const Json function = settings.value("activation_func");
    const bool is_gated = is_set(settings.value("gated_linear_unit"));
    arguments["swiglu"] = is_gated && function == "silu";
    if (is_gated && function == "quick_gelu") {
        arguments["quick_geglu"] = true;
    } else if (!is_gated && function == "squared_relu") {
        arguments["squared_relu"] = true;
    } else if (arguments["swiglu"] == false) {
        arguments.update({{"activation_func", function}, {"gated_linear_unit", is_gated}});
    }
}

void add_field(Arguments& arguments, const MegatronField& field, const Json& value) {
    if (value.is_null() || field.is("only_in_nemo")) return;
    if (field.name == "share_embeddings_and_output_weights") {
        arguments["untie_embeddings_and_output_weights"] = value != true;
    } else if (field.name == "seq_len_interpolation_factor" && value.is_number()) {
        arguments[field.argument] =
            std::llround(std::clamp(value.get<double>(), 0.0, 1e18));  // Its flag takes no fraction.
    } else {
        arguments[field.argument] = value;
    }
    // Older releases read the one name, and newer ones the other.
    if (field.name.starts_with("layernorm_")) arguments[field.name] = value;
}

/// Megatron's `args` for the model that `settings` describe.
Arguments arguments_for(const TrainerSettings& settings, const MegatronForm& form) {
    Json values = settings.model_fields();
    for (const auto& field : values.items()) {
        // Megatron-Bridge's Gemma has a scale of its own by default.
        if (field.key() != "softmax_scale") field.value() = settings.shortest(field.key());
    }
    values.update(Json(layer_arguments(settings, form)));
    if (!settings.has_effect("moe_layer_freq")) values.erase("moe_layer_freq");
    values.erase("activation_func");
    values.erase("gated_linear_unit");
    Arguments arguments;
    for (const MegatronField& field : megatron_fields()) add_field(arguments, field, values.value(field.name, Json()));
    add_activation(arguments, settings);
    arguments["group_query_attention"] = !is_set(settings.value("multi_latent_attention"));
    arguments["add_position_embedding"] = true;  // Megatron's default, which a job's must equal. It has no effect here.
    return arguments;
}

void add_vocabulary(Arguments& arguments, const Checkpoint& megatron) {
    const Tensor* embedding = find_weight_ending(megatron, "embedding.word_embeddings.weight");
    if (embedding == nullptr) return;
    arguments.update({{"vocab_size", embedding->shape[0]},
                      {"padded_vocab_size", embedding->shape[0]},
                      {"make_vocab_size_divisible_by", megatrons_divisor},
                      {"bf16", embedding->dtype == DType::bfloat16},
                      {"fp16", embedding->dtype == DType::float16}});
}

std::string flag_for(std::string name, const Arguments& value) {
    const bool is_pair = name == "window_size";
    const bool takes_several = name == "mrope_section";
    std::ranges::replace(name, '_', '-');
    if (value.is_boolean()) return (value == true ? "--" : "--no-") + name;
    if (value.is_string()) return fmt::format("--{} {}", name, value.get_ref<const std::string&>());
    if (value.is_number()) return fmt::format("--{} {}", name, value.get<double>());
    std::vector<std::string> elements;
    for (const Arguments& element : value) elements.push_back(element.dump());
    if (is_pair || takes_several) return fmt::format("--{} {}", name, join(elements, is_pair ? "," : " "));
    return fmt::format("--{} '[{}]'", name, join(elements, ","));
}

/// Names what `--use-checkpoint-args` does not restore, where a job would not have it by itself.
void report_job_flags(Model& model, const Arguments& arguments, const MegatronForm& form) {
    std::vector<std::string> flags;
    std::vector<std::string> flagless;
    if (arguments.contains("quick_geglu")) flags.emplace_back("--quick-geglu");
    for (const MegatronField& field : megatron_fields()) {
        const auto value = arguments.find(field.argument);
        if (value == arguments.end() || value->is_null() || field.is("restored")) continue;
        const bool is_usual = say_the_same(*value, field.usual);
        if (field.is("without_flag")) {
            if (!is_usual) flagless.push_back(setting_text(field.name, *value));
        } else if (!is_usual || (value->is_number() && field.has_effect.text() != "True")) {
            // Two fields may share an argument.
            std::string flag = flag_for(field.argument, *value);
            if (std::ranges::count(flags, flag) == 0) flags.push_back(std::move(flag));
        }
    }
    Diagnostics& notices = model.checkpoint.notices;
    if (!flagless.empty()) {
        notices.push_back(warning("job-settings", "Megatron-LM has no flag for {}. Set that in the job's model config.",
                                  join(flagless, ", ")));
    }
    if (form.is_local) flags.emplace_back("--transformer-impl local");
    if (flags.empty()) return;
    notices.push_back(note("job-flags", "Megatron does not restore all settings from a checkpoint. Give the job: {}",
                           join(flags, " ")));
    if (!form.is_local || model.family == nullptr) return;
    std::string recipe = fmt::format("megatron-{}-te", model.family->model_type());
    std::ranges::replace(recipe, '_', '-');
    notices.back().remedies.push_back({"recipe", recipe, "Write Transformer Engine's names instead"});
}

/// The fields of `wanted` that a job with `args` would not have.
std::vector<std::string> lost_in(const Value& args, const TrainerSettings& wanted) {
    const TrainerSettings written = TrainerSettings::of(Settings(args, wanted.label()));
    return wanted.as_gpt_model().differences(written.as_gpt_model());
}

void report_uncarried(Checkpoint& checkpoint, std::string_view trainer, const std::vector<std::string>& lost,
                      const std::string& label) {
    if (lost.empty()) return;
    checkpoint.notices.push_back(
        harm("setting-not-carried",
             "In {} the model may compute something else than in transformers. Nothing carries {} from {}.", trainer,
             join(lost, ", "), label));
}

/// Takes the `args` of a Megatron save that went to Hugging Face's names and is now coming back.
bool keep_own_args(Checkpoint& megatron) {
    const auto item = std::ranges::find(megatron.items, "args", &Item::name);
    if (item == megatron.items.end()) return false;
    if (Value args = item->load(); args.plain().find("padded_vocab_size")) {
        megatron.settings = std::move(args);
        return true;
    }
    omit(megatron.omissions, "replaced by Megatron's args", item->name);
    megatron.items.erase(item);
    return false;
}

/// The settings of a config that a trainer's model of its family would not have, as "key=value".
class LostSettings {
public:
    LostSettings(const ModelConfig& config, const SettingsTable& table) : config_(config) {
        if (table.is_whole()) {
            for (const std::string& key : table.uncarried(config)) add(key);
        } else {
            add("model_type");
        }
    }

    void add(const std::string& key) {
        std::string text = key == "auto_map" ? "the code in auto_map" : setting_text(key, config_.value(key));
        if (std::ranges::count(texts, text) == 0) texts.push_back(std::move(text));
    }

    std::vector<std::string> texts;

private:
    const ModelConfig& config_;
};

void make_args(Model& model, const ModelConfig& config, bool is_tied) {
    Checkpoint& megatron = model.checkpoint;
    const SettingsTable table(config.language_family());
    MegatronForm form(megatron);
    // Nemotron-H has one such layer, and runs it several times.
    const Json depth = config.value("num_nextn_predict_layers");
    const bool repeats_mtp = form.is_hybrid && form.mtp_layers == 1 && depth.is_number_integer() && depth > 1;
    if (repeats_mtp) form.mtp_layers = depth.get<std::int64_t>();
    Json shown{{"share_embeddings_and_output_weights", is_tied}};
    if (form.mtp_layers > 0) shown["mtp_num_layers"] = form.mtp_layers;
    const TrainerSettings wanted = table.to_megatron(config).with(shown);
    Arguments arguments = arguments_for(form.is_hybrid ? wanted.as_hybrid_model() : wanted, form);
    if (repeats_mtp) arguments["mtp_use_repeated_layer"] = true;
    if (table.builder().empty()) {
        report_job_flags(model, arguments, form);
    } else {
        megatron.notices.push_back(
            note("job-flags", "Megatron-LM's flags cannot describe this model. Build it with {}.", table.builder()));
    }
    add_vocabulary(arguments, megatron);
    megatron.settings = namespace_with({}, arguments);
    megatron.items.push_back(make_item({"args", {{"args"}}}, megatron.settings));

    LostSettings lost(config, table);
    for (const std::string& field :
         table.is_whole() ? lost_in(megatron.settings, wanted) : std::vector<std::string>()) {
        const std::string key = table.key_of(field);
        key.empty() ? lost.texts.push_back(wanted.text_of(field)) : lost.add(key);
    }
    report_uncarried(megatron, "Megatron", lost.texts, config.label());
}

/// For a trainer that builds a model from a table of its own, and takes only the weights from a checkpoint.
void tell_the_jobs_settings(Checkpoint& checkpoint, const ModelConfig& config, std::string_view trainer) {
    const SettingsTable table(config.language_family());
    LostSettings lost(config, table);
    if (trainer == "torchtitan" && config.value("rope_scaling.rope_type") == "linear") lost.add("rope_scaling");
    report_uncarried(checkpoint, trainer, lost.texts, config.label());
    const TrainerSettings fields = table.to_megatron(config);
    const Json scaling = config.value("rope_scaling");
    std::vector<std::string> settings{"a RoPE base of " + dump_json(fields.value("rotary_base")),
                                      scaling.is_null() ? "no RoPE scaling" : "the RoPE scaling " + dump_json(scaling),
                                      "a norm epsilon of " + dump_json(fields.value("layernorm_epsilon"))};
    for (const char* field :
         {"window_size", "softmax_scale", "activation_func_clamp_value", "moe_router_topk", "moe_router_pre_softmax",
          "moe_router_topk_scaling_factor", "moe_router_num_groups", "moe_router_group_topk"}) {
        const std::string key = table.key_of(field);
        if (!key.empty() && fields.has_effect(field) && !fields.value(field).is_null()) {
            settings.push_back(setting_text(key, config.value(key)));
        }
    }
    settings.push_back(setting_text("vocab_size", config.value("vocab_size")));
    checkpoint.notices.push_back(note("job-flags",
                                      "{} takes no settings from a checkpoint. The job's model must have {}.", trainer,
                                      join(settings, ", ")));
}

}  // namespace

void carry_settings_to_trainer(Model& model, std::string_view naming, bool is_tied) {
    const ModelConfig config = model.config;
    config.require_readable();
    if (naming == "megatron" && keep_own_args(model.checkpoint)) {
        update_form(model);
    } else if (config && naming == "megatron") {
        make_args(model, config, is_tied);
    } else if (config && (naming == "torchtitan" || naming == "maxtext" || naming == "tunix")) {
        tell_the_jobs_settings(model.checkpoint, config,
                               naming == "maxtext" ? "MaxText"
                               : naming == "tunix" ? "Tunix"
                                                   : naming);
    }
}

void update_form(Model& model) {
    Checkpoint& megatron = model.checkpoint;
    if (!megatron.settings) return;
    const TrainerSettings saved = TrainerSettings::of(megatron);
    const MegatronForm form(megatron);
    const bool changes_class =
        form.is_hybrid != is_set(saved.value("hybrid_layer_pattern")) &&
        find_weight_ending(megatron, form.is_hybrid ? "final_norm.weight" : "final_layernorm.weight");
    Arguments changes = Arguments::object();
    if (changes_class) {
        changes = layer_arguments(form.is_hybrid ? saved.as_hybrid_model() : saved.as_gpt_model(), form);
        changes.update({{"encoder_num_layers", changes["num_layers"]},
                        {"is_hybrid_model", form.is_hybrid},
                        {"hybrid_override_pattern", nullptr},
                        {"spec", nullptr}});
    }
    const ValueRef impl = megatron.settings.plain().find("transformer_impl");
    const bool was_local = impl.is(ValueKind::text) && impl.as_string() == "local";
    if (impl && (form.tells_impl || form.is_hybrid) && form.is_local != was_local) {
        changes["transformer_impl"] = form.is_local ? "local" : "transformer_engine";
    }
    if (changes.empty()) return;
    megatron.settings = namespace_with(megatron.settings, changes);
    megatron::edit_args(megatron, {});
    if (const SharedSource file = side_file(megatron, "run_config.yaml")) {
        std::erase(megatron.side_files, file);
        omit(megatron.omissions, "it describes the model in its earlier form", file->name(), Omission::Kind::redundant);
    }
    std::vector<std::string> lost;
    for (const std::string& field : TrainerSettings::of(megatron).as_gpt_model().differences(saved.as_gpt_model())) {
        lost.push_back(saved.text_of(field));
    }
    if (lost.empty()) return;
    megatron.notices.push_back(harm("setting-not-carried", "As a {} the model would compute something else: {} has {}.",
                                    form.is_hybrid ? "HybridModel" : "GPTModel", saved.label(), join(lost, ", ")));
}

void recover_args(Model& model) {
    Checkpoint& checkpoint = model.checkpoint;
    if (checkpoint.settings || !checkpoint.damage.empty()) return;
    Value args = megatron::args_of(checkpoint);
    if (!args.plain().find("padded_vocab_size")) return;
    checkpoint.settings = std::move(args);
    model.follow_trainer();
    if (checkpoint.mesh.empty() && naming_of(checkpoint, *model.families) == "megatron") {
        checkpoint.mesh = megatron::mesh_of(checkpoint.settings);
    }
}

void update_layout(Model& model, const Mesh& mesh) {
    Checkpoint& checkpoint = model.checkpoint;
    const auto is_megatrons = [](const MeshAxis& axis) { return std::ranges::count(usual_order, axis.name) > 0; };
    const auto is_args = [](const Item& item) { return item.name == "args" || item.name.starts_with("args."); };
    if (!checkpoint.settings || std::ranges::none_of(checkpoint.items, is_args) ||
        !std::ranges::all_of(mesh.axes(), is_megatrons) || naming_of(checkpoint, *model.families) != "megatron") {
        return;
    }
    megatron::follow_layout(checkpoint, mesh);
}

}  // namespace shardwright::recipes
