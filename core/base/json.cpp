#include "core/base/json.h"

#include <nlohmann/json.hpp>

#include "core/base/error.h"

namespace shardwright {
namespace {

Json parse_utf16(std::string_view text) {
    const bool is_big_endian = text[0] == '\xfe';
    std::u16string units;
    for (std::size_t at = 2; at + 1 < text.size(); at += 2) {
        const auto first = static_cast<unsigned char>(text[at]);
        const auto second = static_cast<unsigned char>(text[at + 1]);
        units += static_cast<char16_t>(is_big_endian ? first << 8 | second : second << 8 | first);
    }
    return Json::parse(units, nullptr, true, true);
}

}  // namespace

Json parse_json(std::string_view text, std::string_view label) {
    try {
        if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) return parse_utf16(text);
        return Json::parse(text, nullptr, true, true);
    } catch (const Json::exception& failure) {
        const std::string_view message = failure.what();
        throw Error(ErrorKind::damaged, "{}: not valid JSON: {}", label, message.substr(message.find("] ") + 2, 300));
    }
}

std::string dump_json(const Json& json, int indent) {
    return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string json_string(std::string_view text) {
    return dump_json(Json(text));
}

}  // namespace shardwright
