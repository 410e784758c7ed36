#pragma once

#include <optional>
#include <string>

#include "core/checkpoint/value.h"
#include "core/tensor/box.h"
#include "core/tensor/dtype.h"

namespace shardwright::numpy {

struct Type {
    DType dtype;
    bool is_big_endian;
};

/// The type that a pickled `numpy.dtype` stands for. Nothing for strings, records, objects and other values.
[[nodiscard]] std::optional<Type> pickled_type(ValueRef value);

/// Whether NumPy has `dtype`. It lacks bfloat16 and the 8-bit floats.
[[nodiscard]] bool has_dtype(DType dtype);

/// What comes before the C-order elements in a .npy file.
[[nodiscard]] std::string npy_header(DType dtype, const Dims& shape);

}  // namespace shardwright::numpy
