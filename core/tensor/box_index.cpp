#include "core/tensor/box_index.h"

#include <algorithm>

namespace shardwright {

BoxIndex::Interval BoxIndex::interval_of(const Box& box, std::size_t position) const {
    Interval interval{0, 0, 0, position};
    for (std::size_t axis = 0; axis < box.axes(); ++axis) {
        interval.first += box.origin[axis] * strides_[axis];
        interval.last += (box.end(axis) - 1) * strides_[axis];
    }
    return interval;
}

void BoxIndex::add(const Box& box, std::size_t position) {
    if (volume(box.shape) > 0) intervals_.push_back(interval_of(box, position));
}

void BoxIndex::sort() {
    std::ranges::sort(intervals_, {}, &Interval::first);
    std::int64_t furthest = 0;
    for (Interval& interval : intervals_) interval.furthest = furthest = std::max(furthest, interval.last);
}

std::vector<std::size_t> BoxIndex::candidates(const Box& region) const {
    std::vector<std::size_t> found;
    if (volume(region.shape) == 0) return found;
    const Interval wanted = interval_of(region, 0);
    auto at = std::ranges::lower_bound(intervals_, wanted.first, {}, &Interval::furthest);
    for (; at != intervals_.end() && at->first <= wanted.last; ++at) {
        if (at->last >= wanted.first) found.push_back(at->position);
    }
    return found;
}

}  // namespace shardwright
