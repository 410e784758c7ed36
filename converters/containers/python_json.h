#pragma once

#include <string_view>

#include "core/checkpoint/value.h"

namespace shardwright {

/// What Python's `json.loads` gives for `text`: keys keep their order, integers may have any size, and NaN and Infinity
/// are numbers. Errors name `label`.
[[nodiscard]] Value parse_python_json(std::string_view text, std::string_view label);

/// The same for all of `file`.
[[nodiscard]] Value read_python_json(const ByteSource& file);

/// The entry `key` of an object. Throws if there is none.
[[nodiscard]] ValueRef required_field(ValueRef object, std::string_view key);

/// Whether a field is there and is not null.
[[nodiscard]] inline bool is_given(ValueRef field) {
    return field && !field.is(ValueKind::none);
}

}  // namespace shardwright
