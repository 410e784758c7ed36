#pragma once

#include "converters/formats/hdf5/library/handle.h"
#include "converters/formats/hdf5/mapping.h"

namespace shardwright::hdf5 {

/// The mappings in the creation `properties` of a virtual dataset. Throws if one is unlimited or names a pattern.
[[nodiscard]] std::vector<Mapping> mappings_in(hid_t properties);

}  // namespace shardwright::hdf5
