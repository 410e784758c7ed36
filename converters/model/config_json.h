#pragma once

#include <optional>
#include <string_view>

#include "core/checkpoint/checkpoint.h"

/// The config.json that travels with a Hugging Face model. Edits go into its text, so all else stays as it is.
namespace shardwright::config_json {

/// Absent if the checkpoint has none.
[[nodiscard]] Value read(const Checkpoint& checkpoint);

/// A setting at the top, or else in the `text_config` of a model with several towers.
[[nodiscard]] ValueRef setting(ValueRef config, std::string_view key);

/// The text of a field, or "" if it is anything else.
[[nodiscard]] std::string_view text_of(ValueRef field);

/// Gives `key` the JSON `value` in both places where `setting` looks, or adds it at the top. With no value, removes it.
/// Returns whether that changed the file.
bool edit(Checkpoint& checkpoint, std::string_view key, std::optional<std::string_view> value);

}  // namespace shardwright::config_json
