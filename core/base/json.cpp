#include "core/base/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <vector>

#include "core/base/characters.h"
#include "core/base/error.h"
#include "core/base/json_builder.h"

namespace shardwright {
namespace {

/// JSON need not escape DEL, the C1 controls or the marks that turn text, but it is often printed to a terminal.
std::string with_controls_escaped(std::string json) {
    if (std::ranges::none_of(json, [](char byte) { return static_cast<unsigned char>(byte) >= 0x7f; })) return json;
    std::string escaped;
    for (std::string_view rest = json; !rest.empty();) {
        const Character first = first_character(rest);
        if (first.is_control() && first.code >= 0x7f) {
            escaped += fmt::format("\\u{:04x}", first.code);
        } else {
            escaped += rest.substr(0, first.length);
        }
        rest.remove_prefix(first.length);
    }
    return escaped;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view label) {
    Json document;
    JsonBuilder<Json> builder(document);
    read_json(text, label, builder);
    return document;
}

std::string dump_json(const Json& json, int indent) {
    return with_controls_escaped(json.dump(indent, ' ', false, Json::error_handler_t::replace));
}

std::string json_string(std::string_view text) {
    return dump_json(Json(text));
}

}  // namespace shardwright
