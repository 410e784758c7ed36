#pragma once

#include <optional>

#include "converters/formats/hdf5/library/handle.h"
#include "core/checkpoint/value.h"

/// Attributes and datasets of strings, as plain values. An array becomes nested lists.
namespace shardwright::hdf5 {

/// A dataset of strings or numbers, or None for one with no dataspace.
[[nodiscard]] Value dataset_value(hid_t dataset);

/// As `dataset_value`, but an array of bytes becomes one string of them.
[[nodiscard]] Value packed_dataset_value(hid_t dataset);

[[nodiscard]] std::vector<std::string> attribute_names(hid_t object);

/// Absent if there is no such attribute, or it holds neither strings nor numbers.
[[nodiscard]] Value attribute_value(hid_t object, const std::string& name);

/// Nothing unless the attribute is one string.
[[nodiscard]] std::optional<std::string> attribute_text(hid_t object, const std::string& name);

/// Nothing unless the attribute is a list of integers.
[[nodiscard]] std::optional<Dims> attribute_dims(hid_t object, const std::string& name);

}  // namespace shardwright::hdf5
