#pragma once

#include "converters/formats/hdf5/file_image.h"
#include "converters/formats/hdf5/library/handle.h"

namespace shardwright::hdf5 {

/// File access properties with which the library makes its file in `image`, which must outlive that file.
[[nodiscard]] Handle access_to(FileImage& image);

}  // namespace shardwright::hdf5
