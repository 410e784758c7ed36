#include "converters/model/own_config.h"

#include <algorithm>

#include "converters/model/config_json.h"
#include "converters/model/setting_classes.h"
#include "converters/model/trainer_settings.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::recipes {
namespace {

/// A config that leaves out a key says nothing of it, but one without scaling denies it.
bool has_say_in(const ModelConfig& config, const std::string& key) {
    return key == "rope_scaling" || config.is_stated(key);
}

/// Whether the shapes of the tensors tell that key.
bool is_of_shapes(const std::string& key) {
    return std::ranges::count(megatron_fields(), key, &MegatronField::size_key) > 0 || key.ends_with("_bias") ||
           key.ends_with("_size") || key == "num_local_experts" || key == "n_routed_experts";
}

/// FSDP puts its own name before that of the class.
std::string task_of(const ModelConfig& config) {
    const Json classes = config.value("architectures");
    const std::string name = classes.is_array() && !classes.empty() ? dump_json(classes[0]) : "";
    return name.substr(std::min(name.rfind("For"), name.size()));
}

}  // namespace

std::vector<std::string> contradictions_of(const ModelConfig& own, const ModelConfig& other) {
    std::vector<std::string> keys;
    for (SettingDifference& one : differing_settings(own, other)) {
        const bool is_field = find_megatron_field(one.name) != nullptr && !own.is_stated(one.name);
        if (is_field || (has_say_in(own, one.name) && !is_of_shapes(one.name) && one.name != "model_type")) {
            keys.push_back(std::move(one.name));
        }
    }
    for (const char* key : {"max_position_embeddings", "num_hidden_layers", "intermediate_size"}) {
        const bool is_listed = std::ranges::count(keys, key) > 0;
        if (!is_listed && own.is_stated(key) && other.is_stated(key) && own.value(key) != other.value(key)) {
            keys.emplace_back(key);
        }
    }
    return keys;
}

bool follow_trained_settings(Model& model, const ModelConfig& trained) {
    const ModelConfig base = model.config.readable_given();
    if (!trained || !base || model.config.trainer() || contradictions_of(trained, base).empty()) return false;
    Json changes = Json::object();
    std::vector<std::string> keys = trained.keys();
    keys.emplace_back("rope_scaling");
    for (const std::string& key : keys) {
        const bool follows = key == "max_position_embeddings" ||
                             (steers_the_computation(key, trained.language_family()) && !is_of_shapes(key));
        if (follows && has_say_in(trained, key) && !say_the_same(trained.value(key), base.value(key))) {
            changes[key] = trained.value(key);
        }
    }
    return config_json::set_settings(model, changes);
}

bool keeps_own_config(Model& model, const SharedSource& given) {
    const ModelConfig own = model.config.given();
    const ModelConfig other = ModelConfig::of_file(given, *model.families);
    if (!own || own.model_type() != other.model_type()) return false;
    std::vector<std::string> keys = contradictions_of(own, other);
    if (!task_of(own).empty() && !task_of(other).empty() && task_of(own) != task_of(other)) {
        keys.emplace_back("architectures");
    }
    if (own.is_stated("id2label") && other.is_stated("id2label") && own.value("id2label") != other.value("id2label")) {
        keys.emplace_back("id2label");
    }
    if (keys.empty()) return false;
    model.checkpoint.notices.push_back(
        warning("own-config-kept", "{} is kept, since it was saved with the weights, and {} differs from it in {}.",
                own.label(), given->label(), quote_some(keys))
            .with({"hf-assets", given->label(), "Take the given config all the same"}));
    return true;
}

}  // namespace shardwright::recipes
