#pragma once

#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/base/json.h"

/// The fields of a recipe's JSON. One of the wrong kind is an error that names it.
namespace shardwright::recipes::fields {

/// A field that may be one value or a list of them.
template <typename AnyJson>
std::vector<AnyJson> each_of(const AnyJson& object, const char* field) {
    if (!object.contains(field)) return {};
    const AnyJson& value = object[field];
    return value.is_array() ? std::vector<AnyJson>(value.begin(), value.end()) : std::vector<AnyJson>(1, value);
}

std::string text_from(const auto& value, std::string_view field) {
    if (!value.is_string()) throw Error(ErrorKind::usage, "\"{}\" must be text, not {}", field, dump_json(value));
    return value.template get<std::string>();
}

std::string text_in(const auto& object, const char* field, const std::string& if_absent = "") {
    return object.contains(field) ? text_from(object[field], field) : if_absent;
}

std::vector<std::string> texts_in(const auto& object, const char* field) {
    std::vector<std::string> texts;
    for (const auto& value : each_of(object, field)) texts.push_back(text_from(value, field));
    return texts;
}

bool flag_in(const auto& object, const char* field, bool if_absent = false) {
    if (!object.contains(field)) return if_absent;
    if (!object[field].is_boolean()) throw Error(ErrorKind::usage, "\"{}\" must be true or false", field);
    return object[field].template get<bool>();
}

}  // namespace shardwright::recipes::fields
