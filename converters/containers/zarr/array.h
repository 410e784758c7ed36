#pragma once

#include "core/checkpoint/entry.h"
#include "core/storage/store.h"

/// zarr arrays of version 2 and 3, raw or compressed, in any Store.
namespace shardwright::zarr {

/// zarr lets a writer leave out a chunk that holds only the fill value. Only the format around it knows whether it did.
enum class AbsentChunk : std::uint8_t {
    is_damage,
    is_fill_value,  ///< It is still damage in an array whose fill value is null.
};

struct Array {
    /// It has the array's name, and a shard for each chunk. `check_index` reports missing and short files.
    Tensor tensor;
    /// The entries of the store that make it up, the metadata first.
    std::vector<SharedSource> files;
    /// How many of the files are absent and stand for zeros.
    std::int64_t files_of_zeros = 0;
};

/// The entry `name` in an array's `folder`, which is empty for an array at the top of its store.
[[nodiscard]] std::string path_in(const std::string& folder, const std::string& name);

/// Whether the folder `name` in `store` has an array's metadata.
[[nodiscard]] bool has_array(const Store& store, const std::string& name);

/// Opens the array in the folder `name`, which may be a path. Shards name their files relative to `store`, which need
/// not outlive the result. Only the metadata is read. Throws if that is missing, damaged or unsupported.
[[nodiscard]] Array open_array(const Store& store, const std::string& name, AbsentChunk absent);

}  // namespace shardwright::zarr
