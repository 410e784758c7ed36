#include "converters/model/model_config.h"

#include <nlohmann/json.hpp>

#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/side_files.h"

namespace shardwright {
namespace {

const Json* nested_setting(const Json& values, std::string_view name) {
    const Json* found = &values;
    for (const std::string_view key : split(name, '.')) {
        const auto next = found->find(key);
        if (next == found->end()) return nullptr;
        found = &*next;
    }
    return found;
}

}  // namespace

ModelConfig ModelConfig::of(const Checkpoint& checkpoint, const Families& families) {
    const SharedSource file = side_file(checkpoint, "config.json");
    if (!file) return {};
    const Json stated = Json::parse(file->read_all(64 * mebibyte), nullptr, false, true);
    if (!stated.contains("model_type") || !stated["model_type"].is_string()) return {};
    ModelConfig config;
    config.label_ = file->label();
    config.family_ = families.find(stated["model_type"].get<std::string>());
    Json values = Json::object();
    if (config.family_ != nullptr && config.family_->section("defaults").is_object()) {
        values = config.family_->section("defaults");
    }
    values.update(stated, true);
    config.values_ = std::make_shared<const Json>(std::move(values));
    return config;
}

std::string ModelConfig::model_type() const {
    return values_ ? values_->value("model_type", "") : "";
}

Json ModelConfig::value(std::string_view name) const {
    if (!values_) return {};
    if (family_ != nullptr) {
        const auto& sizes = family_->section("sizes");
        if (const auto size = sizes.find(name); size != sizes.end()) {
            return Formula(size->get<std::string>()).value(lookup());
        }
    }
    const Json* found = nested_setting(*values_, name);
    if (found == nullptr) found = nested_setting(*values_, "text_config." + std::string(name));
    return found != nullptr ? *found : Json();
}

Formula::Lookup ModelConfig::lookup() const {
    return [this](std::string_view name) { return value(name); };
}

}  // namespace shardwright
