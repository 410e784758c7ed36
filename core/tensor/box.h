#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shardwright {

/// One number for each axis: a shape, an index or strides.
using Dims = std::vector<std::int64_t>;

inline constexpr std::size_t max_axes = 64;

/// The half-open region [origin, origin + shape) of a tensor, in elements. With no axes it is a scalar.
struct Box {
    Dims origin;
    Dims shape;

    [[nodiscard]] static Box whole(const Dims& shape) { return {Dims(shape.size(), 0), shape}; }
    [[nodiscard]] std::size_t axes() const { return shape.size(); }
    [[nodiscard]] std::int64_t end(std::size_t axis) const { return origin[axis] + shape[axis]; }
    bool operator==(const Box&) const = default;
};

/// The number of elements. A shape from a file must pass `checked_byte_count` first.
[[nodiscard]] std::int64_t volume(const Dims& shape);

/// The bytes in a tensor. Throws if an extent is negative, the axes are too many, or the extents overflow.
[[nodiscard]] std::int64_t checked_byte_count(const Dims& shape, std::int64_t width);

/// The strides of a C-order array, in elements.
[[nodiscard]] Dims c_strides(const Dims& shape);

/// Whether `strides` lay `shape` out in C order without gaps. The stride of an axis of extent 1 does not matter.
[[nodiscard]] bool is_c_order(const Dims& shape, const Dims& strides);

/// How many elements lie from the first to the last of a strided array, both included.
[[nodiscard]] std::int64_t span_of(const Dims& shape, const Dims& strides);

/// Where `index` lies in an array with `strides` whose first element has the index `origin`.
[[nodiscard]] std::int64_t offset_of(const Dims& index, const Dims& origin, const Dims& strides);

/// The region in both boxes, or nothing if they share no element. The boxes must have the same number of axes.
[[nodiscard]] std::optional<Box> intersect(const Box& a, const Box& b);

/// Whether `box` is a region of a tensor of `shape`.
[[nodiscard]] bool lies_inside(const Box& box, const Dims& shape);

/// Whether `box` starts in the first row, or at the start of a vector. Counting such boxes tells how many lie side by
/// side.
[[nodiscard]] bool starts_in_first_row(const Box& box);

/// Part `index` of `count` along `axis`, as `torch.chunk` cuts: 10 over 4 is 3+3+3+1, and 5 over 4 is 2+2+1+0.
[[nodiscard]] Box chunk(Box box, std::size_t axis, std::int64_t index, std::int64_t count);

/// "4096×11008", or "scalar".
[[nodiscard]] std::string format_shape(const Dims& shape);

/// "[0:4, 8:16]"
[[nodiscard]] std::string format_box(const Box& box);

}  // namespace shardwright
