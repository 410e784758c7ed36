#pragma once

#include "core/tensor/box.h"

namespace shardwright::hdf5 {

/// The index of the element of `box` that has the C-order number `number`.
[[nodiscard]] inline Dims index_at(const Box& box, std::int64_t number) {
    Dims index = box.origin;
    for (std::size_t axis = box.axes(); axis-- > 0; number /= box.shape[axis]) index[axis] += number % box.shape[axis];
    return index;
}

/// Moves `index` to the start of the next row of `box`. Returns false after the last row.
[[nodiscard]] inline bool next_row(Dims& index, const Box& box) {
    for (std::size_t axis = box.axes() - 1; axis-- > 0;) {
        if (++index[axis] < box.end(axis)) return true;
        index[axis] = box.origin[axis];
    }
    return false;
}

}  // namespace shardwright::hdf5
