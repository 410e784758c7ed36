#pragma once

#include <span>
#include <string>

#include "core/checkpoint/listing.h"
#include "core/tensor/element.h"

/// Pieces of JSON text, for output that is too large to build as one document first.
namespace shardwright::cli {

/// NaN and the infinities are the strings "nan", "inf" and "-inf". A complex number is a pair.
[[nodiscard]] std::string json_of(const Element& element);
[[nodiscard]] std::string json_of(const Dims& dims);
[[nodiscard]] std::string json_of(std::span<const std::string> texts);

/// The two fields `"values": {...}, "objects": {...}`. What JSON has no form for is described under "objects".
[[nodiscard]] std::string json_value_fields(std::span<const NamedValue> values);

}  // namespace shardwright::cli
