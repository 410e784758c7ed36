#include "core/engine/bands.h"

#include <algorithm>

#include "core/base/checked.h"

namespace shardwright {

Bands::Bands(Box box, std::int64_t max_elements) : box_(std::move(box)), count_(volume(box_.shape) > 0 ? 1 : 0) {
    if (count_ == 0 || box_.axes() == 0) return;
    const Dims strides = c_strides(box_.shape);
    for (; strides[axis_] > max_elements; ++axis_) count_ *= box_.shape[axis_];
    step_ = std::min(box_.shape[axis_], max_elements / strides[axis_]);
    per_line_ = divide_up(box_.shape[axis_], step_);
    count_ *= per_line_;
}

Box Bands::operator[](std::int64_t index) const {
    Box band = box_;
    if (box_.axes() == 0) return band;
    const std::int64_t begin = index % per_line_ * step_;
    band.origin[axis_] += begin;
    band.shape[axis_] = std::min(step_, box_.shape[axis_] - begin);
    index /= per_line_;
    for (std::size_t axis = axis_; axis-- > 0; index /= box_.shape[axis]) {
        band.origin[axis] += index % box_.shape[axis];
        band.shape[axis] = 1;
    }
    return band;
}

}  // namespace shardwright
