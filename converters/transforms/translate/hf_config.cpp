#include "converters/transforms/translate/hf_config.h"

#include <algorithm>
#include <utility>

#include "converters/model/config_json.h"
#include "converters/model/settings_table.h"
#include "converters/model/tokenizer.h"
#include "converters/transforms/translate/hf_names.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::recipes {
namespace {

/// Each once, as the trainer's file has them. A field that only follows from another is left out.
std::vector<std::string> texts_of_fields(const TrainerSettings& trainer, const std::vector<std::string>& fields) {
    const auto is_stated = [&](const std::string& field) { return !trainer.stated().value(field, Json()).is_null(); };
    const bool has_stated = std::ranges::any_of(fields, is_stated);
    std::vector<std::string> texts;
    for (const std::string& field : fields) {
        std::string text = trainer.text_of(field);
        if ((is_stated(field) || !has_stated) && std::ranges::count(texts, text) == 0) texts.push_back(std::move(text));
    }
    return texts;
}

Reconciliation reconciled(const ModelConfig& config, const SettingsTable& table) {
    Reconciliation found = table.reconcile(config.trainer(), config.given());
    if (!found.contradiction.empty()) throw Error(ErrorKind::usage, refusal("other-model", "{}", found.contradiction));
    return found;
}

/// Rules may serve several families, as Llama's do Mistral, and then the settings tell which it is.
const Family* family_to_write(const Model& model, const Family* of_rules) {
    const ModelConfig& config = model.config;
    const Family* own = config.language_family();
    if (config.given()) return own;
    if (of_rules == nullptr) return own != nullptr ? own : closest_family(config.trainer(), *model.families).family;
    if (own == nullptr || own->section("extends") != of_rules->model_type()) return of_rules;
    const auto losses = [&](const Family* family) {
        return SettingsTable(family).reconcile(config.trainer(), {}).lost_fields.size();
    };
    return losses(own) < losses(of_rules) ? own : of_rules;
}

/// A file may leave out what its class has by default, and the class of a published model has defaults of its own.
void report_assumptions(Checkpoint& hf, const TrainerSettings& trainer) {
    std::vector<std::string> assumed;
    for (const char* field : {"layernorm_epsilon", "rotary_base"}) {
        if (trainer.has_effect(field) && trainer.stated().value(field, Json()).is_null()) {
            assumed.push_back(setting_text(field, trainer.value(field)));
        }
    }
    if (assumed.empty()) return;
    const std::string type = Settings::of_trainer(hf).text({"_target_"});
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

[[noreturn]] void refuse_absent(std::string_view what, const TrainerSettings& trainer) {
    throw Error(ErrorKind::usage, refusal("setting-absent", "there is no {} in {}.", what, trainer.label())
                                      .with({"hf-assets", "FOLDER", "Take a complete config.json"}));
}

void require_enough_for_config(const TrainerSettings& trainer, const SettingsTable& table) {
    if (table.needs_config()) refuse_absent("full description of the vision tower", trainer);
    for (const char* field : {"num_layers", "hidden_size", "num_attention_heads", "ffn_hidden_size"}) {
        if (trainer.has_effect(field) && trainer.value(field).is_null()) refuse_absent(field, trainer);
    }
}

/// RoPE is in the spelling of transformers 4, which 5 reads too.
SharedSource new_config(const Checkpoint& hf, const Family& family, const Json& settings, std::optional<bool> is_tied) {
    const ModelConfig defaults = ModelConfig::of(family, "");
    Json config{{"model_type", family.model_type()}};
    if (family.section("architecture").is_string()) {
        config["architectures"] = Json::array({family.section("architecture")});
    }
    for (const auto& setting : settings.items()) {
        const std::string& key = setting.key();
        if (!setting.value().is_null() || key == "sliding_window" || key.ends_with("_token_id")) {
            config[key] = setting.value();
        } else if (!defaults.value(key).is_null()) {
            config[key] = key == "rope_scaling" ? Json{{"rope_type", "default"}} : Json();
        }
    }
    config["tie_word_embeddings"] = is_tied.value_or(find_weight_ending(hf, "lm_head.weight") == nullptr);
    for (const char* ending : {"embeddings.weight", "embed_tokens.weight"}) {
        const Tensor* embedding = find_weight_ending(hf, ending);
        if (embedding == nullptr) continue;
        config["vocab_size"] = embedding->shape[0];
        // transformers 5 reads the first, and earlier releases the second.
        config["dtype"] = config["torch_dtype"] = name_of(embedding->dtype);
    }
    for (const std::string role : {"bos_token", "eos_token"}) {
        // Left out, it would be transformers' default, which is a word in most vocabularies.
        const std::optional<std::int64_t> id = special_token_id(hf, role);
        config[role + "_id"] = id ? Json(*id) : Json();
    }
    return memory_source(dump_json(config, 2) + "\n", "config.json", "the derived config.json");
}

void correct_given_config(Model& hf, const ModelConfig& config, const Json& changes) {
    if (changes.empty()) return;
    config_json::set_settings(hf, changes);
    std::vector<std::string> texts;
    for (const auto& change : changes.items()) {
        texts.push_back(fmt::format("{}={}", change.key(), dump_json(change.value())));
    }
    hf.checkpoint.notices.push_back(warning("config-corrected", "{} contradicts {}, so the target has {}.",
                                            config.given().label(), config.trainer().label(), join(texts, ", ")));
}

void write_trainers_settings(Model& hf, const Family* family, std::optional<bool> is_tied, bool reorders_rotary_rows) {
    const ModelConfig trained = std::exchange(hf.config, hf.config.given());
    const TrainerSettings& trainer = trained.trainer();
    const ModelConfig given = trained.given();
    const SettingsTable table(family);
    if (!given) require_enough_for_config(trainer, table);
    Reconciliation found = reconciled(trained, table);
    if (given && table.is_whole()) correct_given_config(hf, trained, found.changes);
    if (!given && family != nullptr) {
        config_json::replace(hf, new_config(hf.checkpoint, *family, found.changes, is_tied));
        report_assumptions(hf.checkpoint, trainer);
    }

    const std::string type = given || family == nullptr ? given.model_type() : family->model_type();
    if (reorders_rotary_rows) std::erase(found.lost_fields, "rotary_interleaved");
    std::vector<std::string> lost = texts_of_fields(table.in_own_form(trainer), found.lost_fields);
    lost.insert(lost.end(), trainer.unclassed().begin(), trainer.unclassed().end());
    lost.insert(lost.end(), found.lost_settings.begin(), found.lost_settings.end());
    if (!table.is_whole()) lost.push_back(setting_text("model_type", type));
    if (lost.empty()) return;
    hf.checkpoint.notices.push_back(
        harm("setting-not-carried",
             "As a model of the type '{}', the target may compute something else than the trainer did. "
             "Nothing carries {} between {} and config.json.",
             type, join(lost, ", "), trainer.label()));
}

/// transformers casts to the type that the config states. Only a wider one loses nothing.
bool casts_on_loading(const Json& stated, DType stored) {
    const std::optional<DType> type = stated.is_string() ? dtype_named(stated.get<std::string>()) : std::nullopt;
    return type && *type != stored && kind_of(stored) == NumberKind::floating && width_of(*type) <= width_of(stored);
}

}  // namespace

void require_same_model(const Model& model) {
    const ModelConfig& config = model.config;
    config.require_readable();
    if (!config.trainer()) return;
    const auto is_beside_a_tower = [](const Tensor& tensor) {
        return tensor.name.starts_with("language_model.decoder.");
    };
    if (!config.given() && Settings::of_trainer(model.checkpoint).field({"vision_config"}) &&
        std::ranges::any_of(model.checkpoint.tensors, is_beside_a_tower)) {
        refuse_absent("full description of the vision tower", config.trainer());
    }
    std::vector<std::string> fields = reconciled(config, SettingsTable(family_to_write(model, nullptr))).lost_fields;
    std::erase_if(fields, [](const std::string& field) { return !find_megatron_field(field)->is("decide_meaning"); });
    if (fields.empty()) return;
    throw Error(ErrorKind::unsupported,
                refusal("other-meaning", "with {} ({}) the weights mean something else than in any known family.",
                        join(texts_of_fields(config.trainer(), fields), ", "), config.trainer().label())
                    .with({"recipe", "FILE", "Describe the model in a recipe"}));
}

void carry_settings_to_hf(Model& hf, const Family* family, std::optional<bool> is_tied, bool reorders_rotary_rows,
                          bool makes_config) {
    hf.config.require_readable();
    if (hf.config.trainer() && (makes_config || hf.config.given())) {
        write_trainers_settings(hf, family_to_write(hf, family), is_tied, reorders_rotary_rows);
    }
    hf.checkpoint.settings = {};
    // The trainer's own files travel along, and no longer speak for the model.
    hf.config = hf.config.given();
    hf.family = hf.families->find(hf.config.model_type());
    reconcile_config(hf, is_tied);
}

void reconcile_config(Model& hf, std::optional<bool> is_tied) {
    const ModelConfig config = hf.config.readable_given();
    if (!config) return;
    Json changes = Json::object();
    const Tensor* embedding = hf.checkpoint.find_tensor(embedding_name_of(hf));
    // One that is empty or packed tells nothing.
    if (embedding != nullptr && embedding->shape.size() == 2 && volume(embedding->shape) > 0 &&
        embedding->shape[1] > 1) {
        if (config.value("vocab_size") != embedding->shape[0]) changes["vocab_size"] = embedding->shape[0];
        for (const char* key : {"dtype", "torch_dtype"}) {
            if (casts_on_loading(config.value(key), embedding->dtype)) changes[key] = name_of(embedding->dtype);
        }
    }
    if (is_tied && *is_tied != is_set(config.value("tie_word_embeddings"))) changes["tie_word_embeddings"] = *is_tied;
    if (changes.empty()) return;
    config_json::set_settings(hf, changes);
    for (const auto& change : changes.items()) {
        hf.checkpoint.notices.push_back(note("config-follows", "{} in config.json becomes {}, as the weights have it.",
                                             change.key(), dump_json(change.value())));
    }
}

}  // namespace shardwright::recipes
