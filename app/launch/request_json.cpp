#include "app/launch/request_json.h"

#include <nlohmann/json.hpp>

#include <thread>

#include "converters/api/devices.h"
#include "converters/trainers/paths.h"
#include "core/base/parallel.h"
#include "core/engine/device.h"

namespace shardwright::api {
namespace {

/// Takes each byte for the character of that number, as Latin-1 does.
std::string widened(const std::string& bytes) {
    std::string text;
    for (const unsigned char byte : bytes) {
        if (byte >= 0x80) text += static_cast<char>(0xc0 | byte >> 6);
        text += static_cast<char>(byte >= 0x80 ? byte & 0xbf : byte);
    }
    return text;
}

std::string narrowed(const std::string& text) {
    std::string bytes;
    for (std::size_t i = 0; i < text.size(); ++i) {
        const auto lead = static_cast<unsigned char>(text[i]);
        bytes += lead < 0x80 ? text[i] : static_cast<char>(lead << 6 | (text[++i] & 0x3f));
    }
    return bytes;
}

void change_strings(Json& json, std::string (*change)(const std::string&)) {
    if (json.is_string()) json = change(json.get_ref<const std::string&>());
    if (!json.is_structured()) return;
    for (Json& member : json) change_strings(member, change);
}

template <typename Number>
Json json_or_null(const std::optional<Number>& number) {
    return number ? Json(*number) : Json();
}

template <typename Number>
std::optional<Number> number_or_none(const Json& json) {
    return json.is_null() ? std::nullopt : std::optional(json.get<Number>());
}

}  // namespace

std::string encode_message(Json message) {
    change_strings(message, widened);
    return dump_json(message);
}

Json decode_message(std::string_view text) {
    Json message = parse_json(text, "a message between ranks");
    change_strings(message, narrowed);
    return message;
}

std::string path_for_ranks(const std::filesystem::path& path) {
    return path.empty() ? "" : std::filesystem::absolute(runs::local_path(path)).string();
}

Json json_of(const InputRequest& request) {
    // Taking the structs apart makes a field that is added to one a compile error here.
    const auto& [path, selection, renaming, step, names, recipe, hf_assets, vocab_size, adapters, allow] = request;
    const auto& [include, exclude, weights_only] = selection;
    const auto& [strip_prefixes, rules] = renaming;
    Json adapter_list = Json::array();
    for (const auto& [adapter, scale, alpha, is_base_rewritten] : adapters) {
        adapter_list.push_back({{"path", path_for_ranks(adapter)},
                                {"scale", json_or_null(scale)},
                                {"alpha", json_or_null(alpha)},
                                {"is_base_rewritten", is_base_rewritten}});
    }
    std::error_code ignored;
    const bool is_recipe_a_file = std::filesystem::is_regular_file(recipe, ignored);
    return {{"path", path_for_ranks(path)},
            {"include", include},
            {"exclude", exclude},
            {"weights_only", weights_only},
            {"strip_prefixes", strip_prefixes},
            {"rules", rules},
            {"step", json_or_null(step)},
            {"names", names},
            {"recipe", is_recipe_a_file ? path_for_ranks(recipe) : recipe},
            {"hf_assets", path_for_ranks(hf_assets)},
            {"vocab_size", json_or_null(vocab_size)},
            {"adapters", adapter_list},
            {"allow", allow}};
}

InputRequest input_from_json(const Json& json) {
    const auto text = [&](const char* field) { return json.at(field).get<std::string>(); };
    const auto texts = [&](const char* field) { return json.at(field).get<std::vector<std::string>>(); };
    InputRequest request{text("path"),
                         {texts("include"), texts("exclude"), json.at("weights_only").get<bool>()},
                         {texts("strip_prefixes"), texts("rules")},
                         number_or_none<std::int64_t>(json.at("step")),
                         text("names"),
                         text("recipe"),
                         text("hf_assets"),
                         number_or_none<std::int64_t>(json.at("vocab_size"))};
    request.allow = texts("allow");
    for (const Json& adapter : json.at("adapters")) {
        request.adapters.push_back({adapter.at("path").get<std::string>(), number_or_none<double>(adapter.at("scale")),
                                    number_or_none<double>(adapter.at("alpha")),
                                    adapter.at("is_base_rewritten").get<bool>()});
    }
    return request;
}

Json json_of(const EngineOptions& options) {
    return {{"threads", options.threads}, {"memory", options.memory}, {"device", name_of_device(*options.device)}};
}

EngineOptions engine_from_json(const Json& json, int ranks_on_host) {
    // A launcher that binds ranks to cores has divided them already.
    const int share = static_cast<int>(std::thread::hardware_concurrency()) / ranks_on_host;
    const int threads = json.at("threads").get<int>();
    return {.threads = threads > 0 ? threads : std::clamp(share, 1, available_cores()),
            .memory = json.at("memory").get<std::int64_t>(),
            .device = &device_named(json.at("device").get<std::string>())};
}

}  // namespace shardwright::api
