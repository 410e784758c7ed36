#include "core/analysis/plane.h"

#include <algorithm>
#include <numeric>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/tensor/slice.h"

namespace shardwright {
namespace {

/// The plane through the first element of `box`, along its two longest axes.
Plane longest_plane_in(Box box) {
    std::vector<std::size_t> axes(box.axes());
    std::iota(axes.begin(), axes.end(), 0);
    std::ranges::sort(axes, std::greater(), [&](std::size_t axis) { return std::pair(box.shape[axis], axis); });
    while (axes.size() > 2) {
        box.shape[axes.back()] = std::min<std::int64_t>(box.shape[axes.back()], 1);
        axes.pop_back();
    }
    std::ranges::sort(axes);
    Plane plane{std::move(box)};
    if (axes.size() == 2) plane.down = axes.front();
    if (!axes.empty()) plane.across = axes.back();
    return plane;
}

}  // namespace

Plane Plane::of(const Dims& shape) {
    return longest_plane_in(Box::whole(shape));
}

Plane Plane::parse(std::string_view text, const Dims& shape) {
    const Box box = parse_slice(text, shape).box;
    const auto open_axes = std::ranges::count_if(box.shape, [](std::int64_t extent) { return extent > 1; });
    if (open_axes > 2) {
        throw Error(ErrorKind::usage, "this slice has {} axes, and a picture has two. Give the others an index: {}",
                    open_axes, of(shape).text(shape));
    }
    return longest_plane_in(box);
}

std::string Plane::text(const Dims& shape) const {
    std::vector<std::string> parts(box.axes(), ":");
    for (std::size_t axis = 0; axis < box.axes(); ++axis) {
        if (box.shape[axis] == 1) {
            parts[axis] = std::to_string(box.origin[axis]);
        } else if (box.shape[axis] != shape[axis]) {
            parts[axis] = fmt::format("{}:{}", box.origin[axis], box.end(axis));
        }
    }
    return "[" + join(parts, ", ") + "]";
}

Box Plane::area_of(const Box& part) const {
    return {{down ? part.origin[*down] : 0, across ? part.origin[*across] : 0},
            {down ? part.shape[*down] : 1, across ? part.shape[*across] : 1}};
}

Box Plane::box_of(const Box& area) const {
    Box part = box;
    if (down) {
        part.origin[*down] = area.origin[0];
        part.shape[*down] = area.shape[0];
    }
    if (across) {
        part.origin[*across] = area.origin[1];
        part.shape[*across] = area.shape[1];
    }
    return part;
}

std::optional<Plane> Plane::within(const Dims& shape) const {
    if (shape.size() != box.axes()) return std::nullopt;
    const std::optional<Box> part = intersect(box, Box::whole(shape));
    return part ? std::optional(Plane{*part, down, across}) : std::nullopt;
}

}  // namespace shardwright
