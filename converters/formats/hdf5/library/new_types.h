#pragma once

#include "converters/formats/hdf5/library/handle.h"
#include "core/tensor/dtype.h"

/// The types that we store.
namespace shardwright::hdf5 {

/// What h5py takes for `dtype`. Where it could misread the numbers, as for float8, that is plain bytes.
[[nodiscard]] Handle stored_type(DType dtype);

/// UTF-8 of any length, as h5py stores a `str`.
[[nodiscard]] Handle text_type();

/// An element of `dtype` that is not a number, or "" if its stored type has none.
[[nodiscard]] std::string nan_element(DType dtype);

}  // namespace shardwright::hdf5
