#include "converters/formats/megatron/tower_class.h"

#include <nlohmann/json.hpp>

#include "converters/model/setting_classes.h"

namespace shardwright::megatron {
namespace {

/// Texts are formulas, except under keys such as `_target_`. The members are laid over what `_with_` gives.
Json filled(const Json& form, const Formula::Lookup& lookup) {
    if (form.is_string()) return Formula(form.get<std::string>()).value(lookup);
    if (!form.is_object()) return form;
    Json members = Json::object();
    for (const auto& member : form.items()) {
        if (member.key() == "_with_") continue;
        members[member.key()] = member.key().starts_with('_') ? member.value() : filled(member.value(), lookup);
    }
    Json whole = form.contains("_with_") ? filled(form.at("_with_"), lookup) : Json::object();
    whole.merge_patch(members);
    return whole;
}

}  // namespace

bool has_tower(const Checkpoint& checkpoint) {
    return find_weight_ending(checkpoint, "language_model.embedding.word_embeddings.weight") != nullptr;
}

std::optional<TowerClass> tower_class(const Model& model, const std::string& trainer, const Json& made) {
    const ModelConfig config = model.config.given();
    const Family* family = model.families->find(config.model_type());
    if (family == nullptr || !family->section("classes").contains(trainer)) return std::nullopt;
    const Formula::Lookup lookup = [&](std::string_view name) {
        const auto own = made.find(name);
        return own != made.end() ? *own : config.value(name);
    };
    for (const Json& row : Json(family->section("classes").at(trainer))) {
        if (find_weight_ending(model.checkpoint, row.at("has").get<std::string>()) == nullptr) continue;
        TowerClass found{filled(row.at("model"), lookup)};
        const Json fixed = row.value("fixed", Json::object());
        for (const auto& setting : fixed.items()) {
            const Json value = config.value(setting.key());
            if (!value.is_null() && value != setting.value()) found.lost.push_back(setting_text(setting.key(), value));
        }
        return found;
    }
    return std::nullopt;
}

}  // namespace shardwright::megatron
