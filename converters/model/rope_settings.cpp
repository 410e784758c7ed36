#include "converters/model/rope_settings.h"

#include <algorithm>
#include <array>

#include "converters/model/setting_classes.h"

namespace shardwright {
namespace {

/// The keys of `rope_parameters` that are no part of the scaling.
constexpr auto keys_beside_scaling =
    std::to_array<const char*>({"rope_theta", "partial_rotary_factor", "mrope_section", "mrope_interleaved"});

bool is_beside_scaling(std::string_view key) {
    return std::ranges::count(keys_beside_scaling, key) > 0;
}

template <typename Document>
bool has_object(const Document& settings, const char* key) {
    return settings.contains(key) && settings[key].is_object() && !settings[key].empty();
}

Json usual_yarn(const Json& scaling, const Json& settings) {
    const auto given = [&](const char* key, const Json& otherwise) {
        return scaling.contains(key) && !scaling[key].is_null() ? scaling[key] : otherwise;
    };
    const Json longest = settings.value("max_position_embeddings", Json());
    Json length = settings.value("original_max_position_embeddings", Json());
    if (length.is_null()) length = given("original_max_position_embeddings", longest);
    const bool has_ratio = longest.is_number() && length.is_number() && is_set(length);
    const Json ratio = has_ratio ? Json(longest.get<double>() / length.get<double>()) : Json();
    Json yarn{{"rope_type", "yarn"},
              {"factor", typed_like(1.0, given("factor", ratio))},
              {"original_max_position_embeddings", length},
              {"beta_fast", typed_like(1.0, given("beta_fast", 32))},
              {"beta_slow", typed_like(1.0, given("beta_slow", 1))},
              {"truncate", given("truncate", true)}};
    // transformers passes over `mscale` unless both are set.
    for (const char* key : {"mscale", "mscale_all_dim"}) {
        if (is_set(given("mscale_all_dim", {})) && is_set(given(key, {}))) yarn[key] = typed_like(1.0, scaling[key]);
    }
    if (is_set(given("attention_factor", {}))) yarn["attention_factor"] = scaling["attention_factor"];
    return yarn["factor"] == 1 && !yarn.contains("attention_factor") ? Json() : yarn;
}

}  // namespace

void flatten_rope(Json& settings) {
    Json rope = has_object(settings, "rope_parameters") ? settings["rope_parameters"] : Json::object();
    const bool is_by_layer_type = has_object(rope, "full_attention") || has_object(rope, "sliding_attention");
    if (has_object(rope, "sliding_attention")) {
        const Json& local = rope["sliding_attention"];
        if (local.contains("rope_theta")) settings["rope_local_base_freq"] = local["rope_theta"];
        if (Json scaling = usual_rope_scaling(local, settings); is_set(scaling)) {
            settings["rope_local_scaling"] = std::move(scaling);
        }
    }
    if (is_by_layer_type) rope = has_object(rope, "full_attention") ? Json(rope["full_attention"]) : Json::object();
    if (has_object(settings, "rope_scaling")) {
        if (!is_by_layer_type) rope = Json::object();
        rope.update(settings["rope_scaling"]);
    }
    settings.erase("rope_parameters");
    settings.erase("rope_scaling");
    for (const char* key : keys_beside_scaling) {
        if (rope.contains(key) && !rope[key].is_null()) settings[key] = rope[key];
    }
    if (!rope.empty()) settings["rope_scaling"] = std::move(rope);
}

Json usual_rope_scaling(const Json& scaling, const Json& settings) {
    if (!scaling.is_object()) return {};
    const Json kind = scaling.value("rope_type", scaling.value("type", Json()));
    const Json factor = typed_like(1.0, scaling.value("factor", Json()));
    if (!is_set(kind) || kind == "default" || kind == "mrope") return {};
    if (kind == "linear") return is_set(factor) && factor != 1 ? Json{{"rope_type", kind}, {"factor", factor}} : Json();
    if (kind == "yarn") return usual_yarn(scaling, settings);
    if (kind == "llama3") {
        return {{"rope_type", kind},
                {"factor", factor},
                {"low_freq_factor", typed_like(1.0, scaling.value("low_freq_factor", Json(1)))},
                {"high_freq_factor", typed_like(1.0, scaling.value("high_freq_factor", Json(4)))},
                {"original_max_position_embeddings", scaling.value("original_max_position_embeddings", Json(8192))}};
    }
    Json other{{"rope_type", kind}};
    for (const auto& member : scaling.items()) {
        if (member.key() != "type" && !is_beside_scaling(member.key())) other[member.key()] = member.value();
    }
    return other;
}

void set_in_own_spelling(nlohmann::ordered_json& settings, const std::string& key, const Json& value) {
    using Ordered = nlohmann::ordered_json;
    const bool is_new = has_object(settings, "rope_parameters") && !has_object(settings, "rope_scaling");
    const char* section = is_new ? "rope_parameters" : "rope_scaling";
    Ordered* rope = has_object(settings, section) ? &settings[section] : nullptr;
    if (rope != nullptr && key == "rope_local_base_freq" && has_object(*rope, "sliding_attention")) {
        (*rope)["sliding_attention"]["rope_theta"] = value;
        return;
    }
    if (rope != nullptr && has_object(*rope, "full_attention")) rope = &(*rope)["full_attention"];
    if (rope != nullptr && key == "rope_scaling") {
        Ordered changed = value.is_null() ? Ordered{{"rope_type", "default"}} : Ordered(value);
        for (const char* kept : keys_beside_scaling) {
            if (rope->contains(kept)) changed[kept] = (*rope)[kept];
        }
        // The code that some models bring reads only this name.
        if (rope->contains("type")) changed["type"] = Ordered(changed["rope_type"]);
        *rope = std::move(changed);
        return;
    }
    const bool is_inside = rope != nullptr && is_beside_scaling(key) && (is_new || rope->contains(key));
    if (is_inside) (*rope)[key] = value;
    if (!is_inside || settings.contains(key)) settings[key] = value;
}

}  // namespace shardwright
