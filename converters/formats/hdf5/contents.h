#pragma once

#include "core/checkpoint/format.h"

namespace shardwright::hdf5 {

/// What HDF5 files hold, and their part in the sharded layout.
struct FileContents {
    Checkpoint checkpoint;
    /// The file is in our layout. Unless it is all in one, it is the index of a folder too.
    bool is_ours = false;
    bool is_sharded_index = false;
    /// A dataset says that it is a part of a larger tensor, as those in a rank's file do.
    bool has_parts = false;
};

/// Reads the datasets of `names`, which are files in `folder`, as one checkpoint. If there are several, one that cannot
/// be opened is damage. Throws in a build without libhdf5.
[[nodiscard]] FileContents read_contents(const Store& folder, const std::vector<std::string>& names);

}  // namespace shardwright::hdf5
