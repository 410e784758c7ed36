#include "converters/model/other_types.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace shardwright {
namespace {

const nlohmann::ordered_json& no_entry() {
    static const nlohmann::ordered_json absent;
    return absent;
}

const nlohmann::ordered_json& entry_of_type(const char* section, const std::string& type) {
    static const auto table = nlohmann::ordered_json::parse(
#include "converters/model/other_types.json.inc"
    );
    for (const auto& group : table.at(section)) {
        const auto& types = group.at("of");
        if (std::find(types.begin(), types.end(), type) != types.end()) return group.at("is");
    }
    return no_entry();
}

}  // namespace

const nlohmann::ordered_json& names_of_other_type(const ModelConfig& config) {
    const auto& names = entry_of_type("names", config.model_type());
    return names.contains("rearranges") ? no_entry() : names;
}

bool is_rearranged_at_load(const ModelConfig& config) {
    // A model's own code loads its files as they are.
    return config.value("auto_map").is_null() && entry_of_type("names", config.model_type()).contains("rearranges");
}

Json tower_settings(const ModelConfig& config, const std::string& key) {
    const Json& stated = member_of(config.document(), key);
    if (!stated.is_object()) return {};
    const Json& type = member_of(stated, "model_type");
    Json settings = entry_of_type("towers", type.is_string() ? type.get<std::string>() : "");
    if (settings.is_null()) settings = entry_of_type("towers", config.model_type() + "." + key);
    // A user's family has the defaults of its tower itself.
    if (settings.is_null()) settings = config.value(key);
    settings.update(stated);
    return settings;
}

}  // namespace shardwright
