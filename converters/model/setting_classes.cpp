#include "converters/model/setting_classes.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/base/text.h"

namespace shardwright {
namespace {

const nlohmann::ordered_json& setting_classes() {
    static const auto classes = nlohmann::ordered_json::parse(
#include "converters/model/setting_classes.json.inc"
    );
    return classes;
}

bool is_listed(const char* list, const std::string& name) {
    return std::ranges::any_of(setting_classes().at(list), [&](const nlohmann::ordered_json& entry) {
        const auto& glob = entry.get_ref<const std::string&>();
        return glob.find('*') == std::string::npos ? glob == name : glob_matches(glob, name);
    });
}

std::vector<MegatronField> read_megatron_fields() {
    const auto& classes = setting_classes();
    std::vector<MegatronField> fields;
    for (const auto& group : classes.at("fields").items()) {
        const Formula condition(group.key());
        for (const auto& field : group.value().items()) {
            const std::string& name = field.key();
            fields.push_back({name, Json(field.value()), condition, classes.at("in_args").value(name, name),
                              classes.at("elsewhere").value(name, ""), classes.at("sizes").value(name, "")});
        }
    }
    return fields;
}

}  // namespace

bool MegatronField::is(const char* list) const {
    return is_listed(list, name);
}

std::span<const MegatronField> megatron_fields() {
    static const std::vector<MegatronField> fields = read_megatron_fields();
    return fields;
}

const MegatronField* find_megatron_field(std::string_view name) {
    const auto fields = megatron_fields();
    const auto found = std::ranges::find(fields, name, &MegatronField::name);
    return found == fields.end() ? nullptr : &*found;
}

bool is_classed_in_trainer(const std::string& name) {
    const auto has_name = [&](const MegatronField& field) {
        return field.name == name || field.argument == name || field.other_name == name;
    };
    constexpr std::array lists{"harmless", "dormant", "read", "harmless_in_other_releases", "taken_from_config"};
    return std::ranges::any_of(megatron_fields(), has_name) ||
           std::ranges::any_of(lists, [&](const char* list) { return is_listed(list, name); });
}

bool is_harmless_in_config(const std::string& key) {
    return is_listed("harmless_in_config", key);
}

bool sounds_like_the_models(const std::string& name) {
    return std::ranges::any_of(split(name, '_'),
                               [](std::string_view word) { return is_listed("model_words", std::string(word)); });
}

bool steers_the_computation(const std::string& key, const Family* family) {
    if (is_harmless_in_config(key) || key == "tie_word_embeddings" || key == "max_position_embeddings") return false;
    return sounds_like_the_models(key) || is_listed("further_model_keys", key) || is_off_if_null(key) ||
           is_listed("derived_if_null", key) || (family != nullptr && family->section("defaults").contains(key));
}

bool is_off_if_null(const std::string& key) {
    return is_listed("off_if_null", key);
}

bool is_set(const Json& value) {
    if (value.is_boolean()) return value.get<bool>();
    if (value.is_number()) return value != 0;
    return value.is_string() ? !value.get_ref<const std::string&>().empty() : !value.empty();
}

bool say_the_same(const Json& one, const Json& other) {
    if (!is_set(one) || !is_set(other)) return is_set(one) == is_set(other);
    if (one.is_boolean() || other.is_boolean()) return (one == true || one == 1) && (other == true || other == 1);
    if (one == other) return true;
    if (one.is_number() && other.is_number() && (one.is_number_float() || other.is_number_float())) {
        return std::abs(one.get<double>() / other.get<double>() - 1) <= 2e-7;
    }
    if (!one.is_structured() || one.type() != other.type() || one.size() != other.size()) return false;
    if (one.is_array()) return std::equal(one.begin(), one.end(), other.begin(), say_the_same);
    for (const auto& member : one.items()) {
        if (!other.contains(member.key()) || !say_the_same(member.value(), other[member.key()])) return false;
    }
    return true;
}

Json typed_like(const Json& usual, const Json& value) {
    if (!value.is_number()) return value;
    const auto number = value.get<double>();
    if (usual.is_number_float()) return number;
    const bool is_whole = std::abs(number) < 0x1p53 && number == std::floor(number);
    return usual.is_number_integer() && is_whole ? Json(static_cast<std::int64_t>(number)) : value;
}

std::string setting_text(std::string_view name, const Json& value) {
    if (value.is_boolean()) return fmt::format("{}={}", name, value == true ? "True" : "False");
    if (value.is_string()) return fmt::format("{}='{}'", name, value.get_ref<const std::string&>());
    return fmt::format("{}={}", name, value.is_null() ? "None" : dump_json(value));
}

}  // namespace shardwright
