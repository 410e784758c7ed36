#pragma once

#include <array>

#include "core/checkpoint/format.h"

/// HDF5: one file, virtual datasets over the files of ranks, and what Keras saves. Only the code in library/ uses
/// libhdf5, and a build without the library leaves that folder out.
namespace shardwright::hdf5 {

inline constexpr auto file_suffixes = std::to_array<std::string_view>({".h5", ".hdf5", ".keras"});

/// A .keras file is a zip archive, so this must be asked before torch.save's reader, which takes any zip. It leaves a
/// folder that also has torch.save files to that reader.
[[nodiscard]] bool detect(const Location& location);
[[nodiscard]] Checkpoint open(const Location& location);
/// Writes the sharded layout: a file for each rank and an index, or for a target such as "model.h5" only the index,
/// with all the elements in it.
[[nodiscard]] std::unique_ptr<Writer> make_writer(const Checkpoint& checkpoint, const WriteOptions& options);

}  // namespace shardwright::hdf5
