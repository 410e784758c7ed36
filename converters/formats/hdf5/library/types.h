#pragma once

#include "converters/formats/hdf5/library/handle.h"
#include "core/tensor/dtype.h"

namespace shardwright::hdf5 {

struct ElementType {
    DType dtype = DType::uint8;
    bool is_big_endian = false;
    /// The stored type is plain bits, and the attribute `dtype` says what they mean.
    bool is_from_attribute = false;
};

/// The dtype whose bits `type` has. `attribute` is the text of the dataset's attribute `dtype`, or "". Throws, saying
/// what the type is, if there is no such dtype.
[[nodiscard]] ElementType element_type_of(hid_t type, std::string_view attribute);

/// Whether elements of `source` mean the same in a virtual dataset of `whole`, with no conversion but of byte order.
[[nodiscard]] bool can_supply(const ElementType& source, const ElementType& whole);

}  // namespace shardwright::hdf5
