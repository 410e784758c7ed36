#include "core/tensor/box.h"

#include <algorithm>

#include "core/base/checked.h"

namespace shardwright {

std::int64_t volume(const Dims& shape) {
    std::int64_t count = 1;
    for (const std::int64_t extent : shape) count *= extent;
    return count;
}

std::int64_t checked_byte_count(const Dims& shape, std::int64_t width) {
    if (shape.size() > max_axes) {
        throw Error(ErrorKind::unsupported, "it has {} axes, and the limit is {}", shape.size(), max_axes);
    }
    // An empty axis counts as 1 here, so that the strides of an empty tensor cannot overflow either.
    std::int64_t bound = width;
    for (const std::int64_t extent : shape) {
        if (extent < 0) throw Error(ErrorKind::damaged, "the shape {} is negative", format_shape(shape));
        bound = checked_multiply(bound, std::max<std::int64_t>(extent, 1));
    }
    return volume(shape) * width;
}

Dims c_strides(const Dims& shape) {
    Dims strides(shape.size());
    std::int64_t stride = 1;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
        strides[axis] = stride;
        stride *= std::max<std::int64_t>(shape[axis], 1);
    }
    return strides;
}

bool is_c_order(const Dims& shape, const Dims& strides) {
    std::int64_t expected = 1;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
        if (shape[axis] != 1 && strides[axis] != expected) return false;
        expected *= shape[axis];
    }
    return true;
}

std::int64_t span_of(const Dims& shape, const Dims& strides) {
    if (volume(shape) == 0) return 0;
    std::int64_t span = 1;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        span = checked_add(span, checked_multiply(shape[axis] - 1, strides[axis]));
    }
    return span;
}

std::int64_t offset_of(const Dims& index, const Dims& origin, const Dims& strides) {
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < index.size(); ++axis) offset += (index[axis] - origin[axis]) * strides[axis];
    return offset;
}

std::optional<Box> intersect(const Box& a, const Box& b) {
    for (std::size_t axis = 0; axis < a.axes(); ++axis) {
        if (std::max(a.origin[axis], b.origin[axis]) >= std::min(a.end(axis), b.end(axis))) return std::nullopt;
    }
    Box common = a;
    for (std::size_t axis = 0; axis < a.axes(); ++axis) {
        common.origin[axis] = std::max(a.origin[axis], b.origin[axis]);
        common.shape[axis] = std::min(a.end(axis), b.end(axis)) - common.origin[axis];
    }
    return common;
}

bool lies_inside(const Box& box, const Dims& shape) {
    if (box.origin.size() != shape.size() || box.shape.size() != shape.size()) return false;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (!fits(box.origin[axis], box.shape[axis], shape[axis])) return false;
    }
    return true;
}

bool starts_in_first_row(const Box& box) {
    if (box.axes() == 0) return true;
    const auto leading_end = box.axes() == 1 ? box.origin.end() : box.origin.end() - 1;
    return std::all_of(box.origin.begin(), leading_end, [](std::int64_t index) { return index == 0; });
}

Box chunk(Box box, std::size_t axis, std::int64_t index, std::int64_t count) {
    const std::int64_t length = box.shape[axis];
    const std::int64_t step = divide_up(length, count);
    const std::int64_t begin = std::min(index * step, length);
    box.origin[axis] += begin;
    box.shape[axis] = std::min(step, length - begin);
    return box;
}

std::string format_shape(const Dims& shape) {
    std::string text;
    for (const std::int64_t extent : shape) text += fmt::format("{}{}", text.empty() ? "" : "×", extent);
    return shape.empty() ? "scalar" : text;
}

std::string format_box(const Box& box) {
    std::string text;
    for (std::size_t axis = 0; axis < box.axes(); ++axis) {
        text += fmt::format("{}{}:{}", axis == 0 ? "" : ", ", box.origin[axis], box.end(axis));
    }
    return "[" + text + "]";
}

}  // namespace shardwright
