#pragma once

#include "core/base/json.h"
#include "core/checkpoint/value.h"
#include "core/storage/byte_source.h"

namespace shardwright {

/// A YAML file of settings, as dicts, lists and scalars. Tags are ignored. Errors name the file.
[[nodiscard]] Value read_yaml(const ByteSource& file);

/// `document` in block style, with every scalar spelled so that PyYAML gives it its type.
[[nodiscard]] std::string yaml_text(const Json& document);

/// The text of `file` with the members of `patch`. Objects merge into mappings, and anything else, null too, takes the
/// place of what was there. Order, tags and types are kept, but not comments. If no value changes, no byte does.
[[nodiscard]] std::string patched_yaml(const ByteSource& file, const Json& patch);

}  // namespace shardwright
