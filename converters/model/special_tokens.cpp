#include "converters/model/special_tokens.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "converters/model/config_json.h"
#include "converters/model/expected_tensors.h"
#include "converters/model/tokenizer.h"
#include "core/base/error.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::recipes {
namespace {

/// A tokenizer that is only compared with may be unreadable, which is no obstacle.
std::optional<std::int64_t> readable_token_id(const Checkpoint& checkpoint, std::string_view role) {
    try {
        return special_token_id(checkpoint, role);
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        return std::nullopt;
    }
}

bool set_token_id(Model& model, const std::string& key, std::int64_t id) {
    const auto set = [&](nlohmann::ordered_json& ids, bool keeps_others) {
        if (key != "eos_token_id" || ids.is_null() || ids == id || !(keeps_others || ids.is_array())) {
            ids = id;
            return;
        }
        if (!ids.is_array()) ids = nlohmann::ordered_json::array({ids});
        if (std::find(ids.begin(), ids.end(), id) == ids.end()) ids.insert(ids.begin(), id);
    };
    const bool in_config = config_json::edit(model, [&](nlohmann::ordered_json& config) {
        const bool has_tower = config.contains("text_config") && config["text_config"].is_object();
        if (has_tower) set(config["text_config"][key], false);
        if (!has_tower || config.contains(key)) set(config[key], false);
    });
    const auto for_generation = [&](nlohmann::ordered_json& config) { set(config[key], true); };
    return config_json::edit_file(model.checkpoint, "generation_config.json", for_generation) || in_config;
}

Diagnostic token_followed(std::string_view role, std::int64_t id, const std::string& token) {
    return note("special-token", "The configs get {} as {}_id, for '{}'.", id, role, token);
}

}  // namespace

Diagnostics follow_special_tokens(Model& model, const Checkpoint& former, std::optional<std::int64_t> rows) {
    Diagnostics notices;
    if (!side_file(model.checkpoint, "config.json") && !side_file(model.checkpoint, "generation_config.json")) {
        return notices;
    }
    for (const std::string role : {"eos_token", "bos_token", "pad_token"}) {
        const std::string token = special_token(model.checkpoint, role);
        const std::optional<std::int64_t> id = special_token_id(model.checkpoint, role);
        if (token.empty() || (id && id == readable_token_id(former, role))) continue;
        if (!id) {
            if (token == special_token(former, role)) continue;
            notices.push_back(
                harm("special-token-unknown",
                     "The new tokenizer has '{}' as its {}, but its files do not tell that token's id, so "
                     "the configs would keep the old one.",
                     token, role));
        } else if (rows && *id >= *rows) {
            notices.push_back(harm("special-token-unknown",
                                   "The new tokenizer has '{}' as its {}, with the id {}, but the model has only {} "
                                   "tokens. Was the adapter saved without its grown embedding?",
                                   token, role, *id, *rows));
        } else if (set_token_id(model, role + "_id", *id)) {
            notices.push_back(token_followed(role, *id, token));
        }
    }
    return notices;
}

Diagnostics follow_end_token(Model& model) {
    const ModelConfig config = model.config.readable_given();
    const std::string name = class_of(config);
    const bool generates =
        name.empty() || name.ends_with("ForCausalLM") || name.ends_with("LMHeadModel") || name.ends_with("Generation");
    const bool states_one =
        !config.value("eos_token_id").is_null() || side_file(model.checkpoint, "generation_config.json");
    const std::optional<std::int64_t> id =
        generates && states_one ? readable_token_id(model.checkpoint, "eos_token") : std::nullopt;
    if (!id || !set_token_id(model, "eos_token_id", *id)) return {};
    return {token_followed("eos_token", *id, special_token(model.checkpoint, "eos_token"))};
}

}  // namespace shardwright::recipes
