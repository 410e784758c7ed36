#include "core/engine/device.h"

#include <algorithm>

#include "core/base/units.h"
#include "core/engine/arithmetic.h"

namespace shardwright {
namespace {

/// Packs the elements, casts them and scatters them, through buffers of bounded size.
std::int64_t gather_and_cast(const Device& device, const Gather& piece, Gather::Cast cast) {
    const auto& [width, shape, from_strides, to_strides] = piece.copy;
    const std::int64_t count = volume(shape);
    if (is_c_order(shape, from_strides) && is_c_order(shape, to_strides)) {
        return device.cast(cast.from, cast.to, piece.from, piece.to, count);
    }
    if (count * std::max(width, piece.to_width()) > 256 * kibibyte) {
        const auto [first, second] = piece.halves();
        return gather_and_cast(device, first, cast) + gather_and_cast(device, second, cast);
    }
    const Device::Buffer packed = device.allocate(count * width);
    const Device::Buffer converted = device.allocate(count * piece.to_width());
    device.gather({width, shape, from_strides, c_strides(shape)}, piece.from, packed.get());
    const std::int64_t overflows = device.cast(cast.from, cast.to, packed.get(), converted.get(), count);
    device.gather({piece.to_width(), shape, c_strides(shape), to_strides}, converted.get(), piece.to);
    return overflows;
}

}  // namespace

std::int64_t Device::gather_all(std::span<const Gather> pieces) const {
    std::int64_t overflows = 0;
    for (const Gather& piece : pieces) {
        if (volume(piece.copy.shape) == 0) continue;
        if (piece.cast) {
            overflows += gather_and_cast(*this, piece, *piece.cast);
        } else {
            gather(piece.copy, piece.from, piece.to);
        }
    }
    return overflows;
}

Gather Gather::slice(std::size_t axis, std::int64_t first, std::int64_t count) const {
    Gather part = *this;
    part.copy.shape[axis] = count;
    part.from += first * copy.from_strides[axis] * copy.width;
    part.to += first * copy.to_strides[axis] * to_width();
    return part;
}

std::pair<Gather, Gather> Gather::halves() const {
    std::size_t axis = 0;
    while (copy.shape[axis] == 1) ++axis;
    const std::int64_t half = copy.shape[axis] / 2;
    return {slice(axis, 0, half), slice(axis, half, copy.shape[axis] - half)};
}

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
