#include "core/engine/device.h"

#include "core/engine/arithmetic.h"

namespace shardwright {

const Arithmetic& Device::arithmetic() const {
    return cpu_arithmetic();
}

StridedCopy StridedCopy::merged() const {
    StridedCopy result{width, {}, {}, {}};
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] == 1) continue;
        const bool continues_previous = !result.shape.empty() &&
                                        result.from_strides.back() == from_strides[axis] * shape[axis] &&
                                        result.to_strides.back() == to_strides[axis] * shape[axis];
        if (continues_previous) {
            result.shape.back() *= shape[axis];
            result.from_strides.back() = from_strides[axis];
            result.to_strides.back() = to_strides[axis];
        } else {
            result.shape.push_back(shape[axis]);
            result.from_strides.push_back(from_strides[axis]);
            result.to_strides.push_back(to_strides[axis]);
        }
    }
    return result.shape.empty() ? StridedCopy{width, {1}, {1}, {1}} : result;
}

}  // namespace shardwright
