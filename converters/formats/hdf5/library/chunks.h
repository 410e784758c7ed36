#pragma once

#include "converters/formats/hdf5/library/dataset.h"

namespace shardwright::hdf5 {

/// The elements of the chunked dataset `id`, which `dataset` describes apart from them. `fill` is the element that
/// unwritten chunks hold, or "" if they have none. Throws if a filter is unknown.
[[nodiscard]] SharedSource chunked_elements(Dataset& dataset, hid_t id, hid_t properties, const std::string& fill);

/// Throws, naming the filter, unless libhdf5 can undo all that the creation `properties` list.
void require_known_filters(hid_t properties);

}  // namespace shardwright::hdf5
