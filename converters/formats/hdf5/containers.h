#pragma once

#include "core/checkpoint/checkpoint.h"

/// Where in a file the HDF5 data is.
namespace shardwright::hdf5 {

/// Where the signature is: at the start of `file`, or after a user block. Nothing if it is no HDF5 file.
[[nodiscard]] std::optional<std::int64_t> find_superblock(const ByteSource& file);

/// Whether `file` is a zip archive as Keras saves one. A truncated one counts.
[[nodiscard]] bool is_keras_archive(const SharedSource& file);

/// The weights in a Keras archive, in place. Its other members become side files or omissions of `checkpoint`.
[[nodiscard]] SharedSource open_keras_archive(const SharedSource& file, Checkpoint& checkpoint);

}  // namespace shardwright::hdf5
