#pragma once

#include <map>

#include "converters/formats/hdf5/library/dataset.h"

namespace shardwright::hdf5 {

struct ResolvedTensor {
    std::shared_ptr<const TensorSource> source;
    /// Why parts of it cannot be read. Missing files and holes are left to `check_index`.
    std::map<std::string, std::string> faults;  ///< The file's label for each cause.
    bool has_unwritten_parts = false;
};

/// A tensor for each of `datasets`. Virtual ones are resolved here, since libhdf5 gives the fill value, and no error,
/// for a source that it cannot read. With `is_sharded_index`, sources must also agree on where they belong.
[[nodiscard]] std::vector<ResolvedTensor> resolve_tensors(std::span<const Dataset> datasets, FileFinder& finder,
                                                          bool is_sharded_index);

}  // namespace shardwright::hdf5
