#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

namespace shardwright {

using Json = nlohmann::json;

/// Parses `text`, which may start with a UTF-8 or UTF-16 byte-order mark and hold comments. Errors name `label`.
[[nodiscard]] Json parse_json(std::string_view text, std::string_view label);

/// Compact text, or indented by `indent`. Bytes that are not UTF-8 become U+FFFD.
[[nodiscard]] std::string dump_json(const Json& json, int indent = -1);

/// `text` as a JSON string.
[[nodiscard]] std::string json_string(std::string_view text);

}  // namespace shardwright
