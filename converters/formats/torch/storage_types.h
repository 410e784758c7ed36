#pragma once

#include <optional>
#include <string_view>

#include "core/checkpoint/value.h"
#include "core/tensor/dtype.h"

namespace shardwright::torch {

/// The class in `torch` that stores `dtype`, such as "FloatStorage". Newer dtypes have none, and use untyped storage.
[[nodiscard]] std::optional<std::string_view> storage_class_of(DType dtype);

/// The dtype of a storage class. An untyped storage holds bytes, and a quantised one its underlying integers.
[[nodiscard]] DType dtype_of_storage(ValueRef storage_class);

/// The dtype that a symbol such as `torch.bfloat16` names, if it is one of ours.
[[nodiscard]] std::optional<DType> dtype_of_symbol(ValueRef symbol);

}  // namespace shardwright::torch
