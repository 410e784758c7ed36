#pragma once

#include <string>
#include <vector>

#include "core/tensor/box.h"

namespace shardwright::hdf5 {

/// A mapping that is not one box becomes a shard for each run of elements, so their number is limited.
inline constexpr std::int64_t max_runs = 1 << 18;

/// The elements at `box.origin + i * steps`, for every index `i` of `box.shape`.
struct Lattice {
    Box box;
    Dims steps;

    bool operator==(const Lattice&) const = default;
};

/// Some elements of a dataset, taken in its C order. With no lattices, it is all of them.
using Selection = std::vector<Lattice>;

/// Says that the elements `from` of another dataset are the elements `to` of a virtual one.
struct Mapping {
    std::string file;  ///< "." is the virtual dataset's own.
    std::string dataset;
    Selection from;
    Selection to;

    bool operator==(const Mapping&) const = default;
};

/// A box of a virtual dataset, and where its elements are among those of the source.
struct MappedBox {
    Box box;
    std::int64_t offset = 0;
    Dims strides;
};

/// Throws if a selection lies outside its dataset, or the two differ in size.
[[nodiscard]] std::vector<MappedBox> placements_of(const Mapping& mapping, const Dims& source_shape, const Dims& shape);

/// The boxes of a virtual dataset that a mapping would fill, for when its source cannot be had.
[[nodiscard]] std::vector<Box> boxes_of(const Mapping& mapping, const Dims& shape);

}  // namespace shardwright::hdf5
