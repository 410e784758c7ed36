#include <algorithm>
#include <cstring>
#include <new>

#include "core/engine/device.h"
#include "core/engine/reductions.h"
#include "core/tensor/cast.h"

namespace shardwright {
namespace {

/// The last two axes of a copy, with strides in bytes.
struct Plane {
    std::int64_t rows, columns;
    std::int64_t from_row, from_column;
    std::int64_t to_row, to_column;
};

/// Works in square blocks, so that a transpose uses all of each cache line that it touches.
template <std::size_t Width>
void copy_elements(const Plane& plane, const std::byte* from, std::byte* to) {
    constexpr std::int64_t block = 32;
    for (std::int64_t top = 0; top < plane.rows; top += block) {
        for (std::int64_t left = 0; left < plane.columns; left += block) {
            for (std::int64_t row = top; row < std::min(top + block, plane.rows); ++row) {
                for (std::int64_t column = left; column < std::min(left + block, plane.columns); ++column) {
                    std::memcpy(to + row * plane.to_row + column * plane.to_column,
                                from + row * plane.from_row + column * plane.from_column, Width);
                }
            }
        }
    }
}

void copy_plane(const Plane& plane, std::int64_t width, const std::byte* from, std::byte* to) {
    if (plane.from_column == width && plane.to_column == width) {
        for (std::int64_t row = 0; row < plane.rows; ++row) {
            std::copy_n(from + row * plane.from_row, plane.columns * width, to + row * plane.to_row);
        }
        return;
    }
    switch (width) {
        case 1: copy_elements<1>(plane, from, to); break;
        case 2: copy_elements<2>(plane, from, to); break;
        case 4: copy_elements<4>(plane, from, to); break;
        case 8: copy_elements<8>(plane, from, to); break;
        default: copy_elements<16>(plane, from, to); break;
    }
}

void copy_from_axis(const StridedCopy& copy, std::size_t axis, const std::byte* from, std::byte* to) {
    const std::size_t last = copy.shape.size() - 1;
    const std::int64_t from_step = copy.from_strides[axis] * copy.width;
    const std::int64_t to_step = copy.to_strides[axis] * copy.width;
    if (axis + 1 >= last) {
        const std::int64_t rows = axis == last ? 1 : copy.shape[axis];
        copy_plane({rows, copy.shape[last], from_step, copy.from_strides[last] * copy.width, to_step,
                    copy.to_strides[last] * copy.width},
                   copy.width, from, to);
        return;
    }
    for (std::int64_t i = 0; i < copy.shape[axis]; ++i) {
        copy_from_axis(copy, axis + 1, from + i * from_step, to + i * to_step);
    }
}

class CpuDevice final : public Device {
public:
    [[nodiscard]] std::string_view name() const override { return "cpu"; }
    [[nodiscard]] const Reductions& reductions() const override { return cpu_reductions(); }

    [[nodiscard]] Buffer allocate(std::int64_t bytes) const override {
        static constexpr std::align_val_t cache_line{64};
        return {static_cast<std::byte*>(::operator new(static_cast<std::size_t>(bytes), cache_line)),
                [](std::byte* memory) { ::operator delete(memory, cache_line); }};
    }

    void gather(const StridedCopy& copy, const std::byte* from, std::byte* to) const override {
        if (volume(copy.shape) > 0) copy_from_axis(copy.merged(), 0, from, to);
    }

    std::int64_t cast(DType from_type, DType to_type, const std::byte* from, std::byte* to,
                      std::int64_t count) const override {
        return cast_floats(from_type, to_type, from, to, count);
    }
};

}  // namespace

const Device& cpu_device() {
    static const CpuDevice device;
    return device;
}

}  // namespace shardwright
