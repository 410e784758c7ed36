#include "converters/model/own_config.h"

#include <algorithm>

#include "converters/model/config_json.h"
#include "converters/model/model_config.h"
#include "converters/model/setting_classes.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright::recipes {
namespace {

ModelConfig config_file_of(const Checkpoint& checkpoint) {
    return ModelConfig::of_file(checkpoint, *shardwright::Families::with());
}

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

/// The settings of `own` that `other` contradicts.
std::vector<std::string> contradictions_of(const ModelConfig& own, const ModelConfig& other) {
    std::vector<std::string> keys;
    for (SettingDifference& one : shardwright::differing_settings(own, other)) {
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

}  // namespace

bool follow_settings(Checkpoint& model, const Checkpoint& trained) {
    const ModelConfig own = config_file_of(trained);
    const ModelConfig base = config_file_of(model);
    if (!own || !base || Settings::of_trainer(model) || contradictions_of(own, base).empty()) return false;
    Json changes = Json::object();
    std::vector<std::string> keys = own.keys();
    keys.emplace_back("rope_scaling");
    for (const std::string& key : keys) {
        const bool follows = key == "max_position_embeddings" || (steers_the_computation(key) && !is_of_shapes(key));
        if (follows && has_say_in(own, key) && !say_the_same(own.value(key), base.value(key))) {
            changes[key] = own.value(key);
        }
    }
    return config_json::set_settings(model, changes);
}

std::vector<std::string> differing_settings(const Checkpoint& model, const Checkpoint& trained) {
    return contradictions_of(config_file_of(trained), config_file_of(model));
}

bool keeps_own_config(Checkpoint& checkpoint, const ByteSource& given) {
    std::vector<std::string> keys;
    ModelConfig own;
    try {
        own = config_file_of(checkpoint);
        const Json text = parse_json(given.read_all(64 * mebibyte), given.label());
        const ModelConfig other = ModelConfig::of(text, given.label(), *shardwright::Families::with());
        if (!own || own.model_type() != other.model_type()) return false;
        keys = contradictions_of(own, other);
        if (!task_of(own).empty() && !task_of(other).empty() && task_of(own) != task_of(other)) {
            keys.emplace_back("architectures");
        }
        if (own.is_stated("id2label") && other.is_stated("id2label") &&
            own.value("id2label") != other.value("id2label")) {
            keys.emplace_back("id2label");
        }
    } catch (const Error& error) {
        // A given config is also the way to replace one that cannot be read.
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
    }
    if (keys.empty()) return false;
    checkpoint.notices.push_back(
        warning("own-config-kept", "{} is kept, since it was saved with the weights, and {} differs from it in {}.",
                own.label(), given.label(), quote_some(keys))
            .with({"hf-assets", given.label(), "Take the given config all the same"}));
    return true;
}

}  // namespace shardwright::recipes
