#include "core/tensor/box_index.h"

#include <algorithm>
#include <limits>

namespace shardwright {
namespace {

constexpr std::size_t group_size = 4;

}  // namespace

void BoxIndex::build(std::span<const Box* const> boxes) {
    positions_.reserve(boxes.size());
    for (std::size_t i = 0; i < boxes.size(); ++i) {
        if (volume(boxes[i]->shape) > 0) positions_.push_back(i);
    }
    const auto precedes = [&](std::size_t a, std::size_t b) { return boxes[a]->origin < boxes[b]->origin; };
    if (!std::ranges::is_sorted(positions_, precedes)) std::ranges::stable_sort(positions_, precedes);

    const auto range_of = [&](std::size_t member, std::size_t axis) -> Range {
        if (!levels_.empty()) return levels_.back()[member * axes_ + axis];
        const Box& box = *boxes[positions_[member]];
        return {box.origin[axis], box.end(axis)};
    };
    for (std::size_t members = positions_.size(); members > group_size && axes_ > 0;) {
        const std::size_t groups = (members + group_size - 1) / group_size;
        Level level(groups * axes_, {std::numeric_limits<std::int64_t>::max(), 0});
        for (std::size_t member = 0; member < members; ++member) {
            for (std::size_t axis = 0; axis < axes_; ++axis) {
                Range& around = level[member / group_size * axes_ + axis];
                const Range range = range_of(member, axis);
                around = {std::min(around.begin, range.begin), std::max(around.end, range.end)};
            }
        }
        levels_.push_back(std::move(level));
        members = groups;
    }
}

/// Level 0 is the boxes themselves.
void BoxIndex::search(const Box& region, std::size_t level, std::size_t group, std::vector<std::size_t>& found) const {
    const std::size_t members = level == 0 ? positions_.size() : levels_[level - 1].size() / axes_;
    for (std::size_t member = group * group_size; member < std::min((group + 1) * group_size, members); ++member) {
        if (level == 0) {
            found.push_back(positions_[member]);
            continue;
        }
        const Range* around = &levels_[level - 1][member * axes_];
        std::size_t axis = 0;
        while (axis < axes_ && around[axis].begin < region.end(axis) && region.origin[axis] < around[axis].end) ++axis;
        if (axis == axes_) search(region, level - 1, member, found);
    }
}

std::vector<std::size_t> BoxIndex::candidates(const Box& region) const {
    if (volume(region.shape) == 0) return {};
    if (levels_.empty()) return positions_;
    std::vector<std::size_t> found;
    search(region, levels_.size(), 0, found);
    return found;
}

}  // namespace shardwright
