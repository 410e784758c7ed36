#pragma once

#include "converters/api/convert.h"
#include "core/base/json.h"

namespace shardwright::api {

/// A list of objects with all the fields.
[[nodiscard]] Json json_of(std::span<const Diagnostic> diagnostics);

/// The texts of the notes, and those of the warnings and harms.
[[nodiscard]] std::vector<std::string> notes_among(std::span<const Diagnostic> diagnostics);
[[nodiscard]] std::vector<std::string> warnings_among(std::span<const Diagnostic> diagnostics);

[[nodiscard]] Json json_of(const ConvertReport& report);

}  // namespace shardwright::api
