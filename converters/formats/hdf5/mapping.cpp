#include "converters/formats/hdf5/mapping.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "core/base/checked.h"
#include "core/tensor/index_at.h"

namespace shardwright::hdf5 {
namespace {

/// Consecutive elements of one row, by the C-order number of the first.
struct Run {
    std::int64_t first;
    std::int64_t length;
};

/// `selection` with "all" spelled out, and known to lie inside `shape`.
Selection within(const Selection& selection, const Dims& shape) {
    if (selection.empty()) return {{Box::whole(shape), Dims(shape.size(), 1)}};
    for (const auto& [box, steps] : selection) {
        Box bounds = box;
        for (std::size_t axis = 0; axis < box.axes(); ++axis) {
            bounds.shape[axis] = checked_add(checked_multiply(box.shape[axis] - 1, steps[axis]), 1);
            std::ignore = checked_add(bounds.origin[axis], bounds.shape[axis]);
        }
        if (!lies_inside(bounds, shape)) {
            throw Error(ErrorKind::damaged, "the part {} is needed, but the shape is {}", format_box(bounds),
                        format_shape(shape));
        }
    }
    return selection;
}

std::int64_t count_of(const Selection& selection) {
    std::int64_t count = 0;
    for (const Lattice& lattice : selection) count = checked_add(count, checked_byte_count(lattice.box.shape, 1));
    return count;
}

/// The strides with which `from` fills a box of `shape`, if there are any.
std::optional<Dims> strides_into(const Dims& shape, const Lattice& from, const Dims& source_shape) {
    Dims own = c_strides(source_shape);
    std::ranges::transform(own, from.steps, own.begin(), checked_multiply);
    if (is_c_order(from.box.shape, own)) return c_strides(shape);
    // Otherwise the shapes must agree, apart from axes of extent 1.
    Dims strides(shape.size(), 0);
    std::size_t other = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] == 1) continue;
        while (other < own.size() && from.box.shape[other] == 1) ++other;
        if (other == own.size() || from.box.shape[other] != shape[axis]) return std::nullopt;
        strides[axis] = own[other++];
    }
    return strides;
}

std::vector<Run> runs_of(const Selection& selection, const Dims& shape) {
    const Dims strides = c_strides(shape);
    std::vector<Run> runs;
    for (const auto& [box, steps] : selection) {
        const std::int64_t length = !steps.empty() && steps.back() == 1 ? box.shape.back() : 1;
        if (volume(box.shape) / length > max_runs - std::ssize(runs)) {
            throw Error(ErrorKind::unsupported, "a mapping scatters it in more than {} pieces", max_runs);
        }
        for (std::int64_t number = 0; number < volume(box.shape); number += length) {
            const Dims index = index_at(Box::whole(box.shape), number);
            Run& run = runs.emplace_back(Run{0, length});
            for (std::size_t axis = 0; axis < shape.size(); ++axis) {
                run.first += (box.origin[axis] + index[axis] * steps[axis]) * strides[axis];
            }
        }
    }
    std::ranges::sort(runs, {}, &Run::first);
    return runs;
}

/// Both lists hold the same number of elements.
std::vector<MappedBox> pair_up(std::vector<Run> from, const std::vector<Run>& to, const Dims& shape) {
    std::vector<MappedBox> placements;
    auto source = from.begin();
    for (Run target : to) {
        while (target.length > 0) {
            const std::int64_t length = std::min(target.length, source->length);
            Box box{index_at(Box::whole(shape), target.first), Dims(shape.size(), 1)};
            if (!shape.empty()) box.shape.back() = length;
            placements.push_back({std::move(box), source->first, Dims(shape.size(), 1)});
            target = {target.first + length, target.length - length};
            *source = {source->first + length, source->length - length};
            if (source->length == 0) ++source;
        }
    }
    return placements;
}

}  // namespace

std::vector<MappedBox> placements_of(const Mapping& mapping, const Dims& source_shape, const Dims& shape) {
    const Selection from = within(mapping.from, source_shape);
    const Selection to = within(mapping.to, shape);
    if (count_of(from) != count_of(to)) {
        throw Error(ErrorKind::damaged, "its shape is {}, which gives {} elements where {} are needed",
                    format_shape(source_shape), count_of(from), count_of(to));
    }
    if (count_of(to) == 0) return {};
    const bool is_box = to.size() == 1 && std::ranges::all_of(to[0].steps, [](std::int64_t step) { return step == 1; });
    if (is_box && from.size() == 1) {
        if (std::optional<Dims> strides = strides_into(to[0].box.shape, from[0], source_shape)) {
            const Dims corner(source_shape.size(), 0);
            return {{to[0].box, offset_of(from[0].box.origin, corner, c_strides(source_shape)), std::move(*strides)}};
        }
    }
    return pair_up(runs_of(from, source_shape), runs_of(to, shape), shape);
}

std::vector<Box> boxes_of(const Mapping& mapping, const Dims& shape) {
    std::vector<Box> boxes;
    for (MappedBox& placement : placements_of({"", "", {}, mapping.to}, {count_of(within(mapping.to, shape))}, shape)) {
        boxes.push_back(std::move(placement.box));
    }
    return boxes;
}

}  // namespace shardwright::hdf5
