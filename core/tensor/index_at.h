#pragma once

#include "core/tensor/box.h"

namespace shardwright {

/// The index of the element that is number `position` of `box` in C order.
[[nodiscard]] inline Dims index_at(const Box& box, std::int64_t position) {
    Dims index = box.origin;
    for (std::size_t axis = box.axes(); axis-- > 0; position /= box.shape[axis]) {
        index[axis] += position % box.shape[axis];
    }
    return index;
}

}  // namespace shardwright
