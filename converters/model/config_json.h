#pragma once

#include <nlohmann/json_fwd.hpp>

#include <functional>
#include <optional>
#include <string_view>

#include "converters/model/model.h"

/// The writer of a model's config.json, which keeps the `Model` true. Each edit returns whether it changed the file;
/// one that it did not change keeps its bytes.
namespace shardwright::config_json {

/// The text of a field, or "" if it is anything else.
[[nodiscard]] std::string_view text_of(ValueRef field);

/// Lets `change` edit the object in the side file `name`, if there is one. Keys keep their order, and the file its
/// indentation. NaN, the infinities and integers beyond 64 bits are strings to `change`, and are written as they were.
bool edit_file(Checkpoint& checkpoint, std::string_view name,
               const std::function<void(nlohmann::ordered_json&)>& change);

/// Puts `file` in the place of config.json, whatever it is called.
void replace(Model& model, const SharedSource& file);

/// As `edit_file`, for config.json.
bool edit(Model& model, const std::function<void(nlohmann::ordered_json&)>& change);

/// Gives `key` the JSON `value` at the top and in `text_config`, where it stands, or else adds it at the top. With no
/// value, removes it.
bool edit(Model& model, std::string_view key, std::optional<std::string_view> value);

/// Sets the language model's settings that `changes` has, where and as the file spells them.
bool set_settings(Model& model, const nlohmann::json& changes);

/// Replaces the floating-point type that the model states, and that each of its towers does.
bool set_dtype(Model& model, std::string_view dtype);

}  // namespace shardwright::config_json
