#include "app/launch/request_json.h"

#include <nlohmann/json.hpp>

#include <thread>

#include "converters/api/devices.h"
#include "converters/trainers/paths.h"
#include "core/base/parallel.h"
#include "core/engine/device.h"

namespace shardwright::launch {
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

Json json_of(const api::Options& options) {
    Json arguments = Json::array();
    for (const auto& [name, value, is_path] : arguments_of(options)) {
        arguments.push_back(Json::array({name, is_path ? path_for_ranks(value) : value}));
    }
    return arguments;
}

void set_from_json(const api::Options& options, const Json& arguments) {
    for (const Json& pair : arguments) set(options, {pair.at(0).get<std::string>(), pair.at(1).get<std::string>()});
}

Json json_of(api::InputRequest request) {
    return {{"path", path_for_ranks(request.path)}, {"options", json_of(options_of(request))}};
}

api::InputRequest input_from_json(const Json& json) {
    api::InputRequest request{json.at("path").get<std::string>()};
    set_from_json(options_of(request), json.at("options"));
    return request;
}

Json json_of(const EngineOptions& options) {
    return {{"threads", options.threads}, {"memory", options.memory}, {"device", api::name_of_device(*options.device)}};
}

EngineOptions engine_from_json(const Json& json, int ranks_on_host) {
    // A launcher that binds ranks to cores has divided them already.
    const int share = static_cast<int>(std::thread::hardware_concurrency()) / ranks_on_host;
    const int threads = json.at("threads").get<int>();
    return {.threads = threads > 0 ? threads : std::clamp(share, 1, available_cores()),
            .memory = json.at("memory").get<std::int64_t>(),
            .device = &api::device_named(json.at("device").get<std::string>())};
}

}  // namespace shardwright::launch
