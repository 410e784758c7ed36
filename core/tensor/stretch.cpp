#include "core/tensor/stretch.h"

#include <algorithm>

namespace shardwright {

Box stretch_at(const Box& region, std::int64_t first, std::int64_t most) {
    const Dims strides = c_strides(region.shape);
    Box box = region;
    for (std::size_t axis = 0; axis < region.axes(); ++axis) {
        const std::int64_t index = first / strides[axis];
        first %= strides[axis];
        box.origin[axis] += index;
        box.shape[axis] = 1;
        if (first > 0 || most < strides[axis]) continue;
        box.shape[axis] = std::min(most / strides[axis], region.shape[axis] - index);
        break;
    }
    return box;
}

}  // namespace shardwright
