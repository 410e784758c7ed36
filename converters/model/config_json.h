#pragma once

#include <nlohmann/json_fwd.hpp>

#include <functional>
#include <optional>
#include <string_view>

#include "core/checkpoint/checkpoint.h"

/// The config.json that travels with a Hugging Face model. Each edit returns whether it changed the file; one that it
/// did not change keeps its bytes.
namespace shardwright::config_json {

/// Absent if the checkpoint has none.
[[nodiscard]] Value read(const Checkpoint& checkpoint);

/// A setting at the top, or else in the `text_config` of a model with several towers.
[[nodiscard]] ValueRef setting(ValueRef config, std::string_view key);

/// The text of a field, or "" if it is anything else.
[[nodiscard]] std::string_view text_of(ValueRef field);

/// Lets `change` edit the object in the side file `name`, if there is one. Keys keep their order, and the file its
/// indentation. NaN, the infinities and integers beyond 64 bits are strings to `change`, and are written as they were.
bool edit_file(Checkpoint& checkpoint, std::string_view name,
               const std::function<void(nlohmann::ordered_json&)>& change);

/// Gives `key` the JSON `value` in both places where `setting` looks, or adds it at the top. With no value, removes it.
bool edit(Checkpoint& checkpoint, std::string_view key, std::optional<std::string_view> value);

/// Sets the language model's settings that `changes` has, where and as the file spells them.
bool set_settings(Checkpoint& checkpoint, const nlohmann::json& changes);

/// Replaces the floating-point type that the model states, and that each of its towers does.
bool set_dtype(Checkpoint& checkpoint, std::string_view dtype);

}  // namespace shardwright::config_json
