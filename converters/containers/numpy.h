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

/// In elements, of an array without gaps.
[[nodiscard]] Dims strides_of(const Dims& shape, bool is_fortran);

inline constexpr std::string_view npy_magic = "\x93NUMPY";

[[nodiscard]] bool starts_like_npy(const ByteRange& bytes);

/// Whether `file` is meant to be a zip archive of .npy files. One that is cut short counts.
[[nodiscard]] bool starts_like_npz(const ByteSource& file);

/// What a .npy file says of its array.
struct Header {
    std::string descr;  ///< Such as "<f4". Empty for a structured array.
    bool is_fortran = false;
    Dims shape = {};
    std::int64_t length = 0;  ///< Of all that comes before the elements.
};

/// Reads versions 1 to 3, from the start of `bytes`.
[[nodiscard]] Header read_header(const ByteRange& bytes);

/// Throws, saying what the array is, unless it is one of numbers.
[[nodiscard]] Type type_of(const Header& header);

/// If the array is one string, as `savez(name="text")` stores it: that, in UTF-8 unless it is one of bytes.
[[nodiscard]] std::optional<std::string> read_lone_text(const ByteRange& bytes, const Header& header);

}  // namespace shardwright::numpy
