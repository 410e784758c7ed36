#pragma once

#include <span>
#include <vector>

#include "core/tensor/box.h"

namespace shardwright {

/// Finds the boxes of one tensor that a region may touch, without testing them all.
class BoxIndex {
public:
    BoxIndex() = default;

    /// Indexes the `box` member of each of `parts`. All must lie inside `shape`.
    template <typename Parts>
    BoxIndex(const Dims& shape, const Parts& parts) : strides_(c_strides(shape)) {
        std::size_t position = 0;
        for (const auto& part : parts) add(part.box, position++);
        sort();
    }

    /// The positions of all boxes that intersect `region`, and perhaps of some that only come near it.
    [[nodiscard]] std::vector<std::size_t> candidates(const Box& region) const;

private:
    /// A box by the C-order numbers of its first and last elements.
    struct Interval {
        std::int64_t first;
        std::int64_t last;
        std::int64_t furthest;  ///< The highest `last` of this and all earlier intervals.
        std::size_t position;
    };

    [[nodiscard]] Interval interval_of(const Box& box, std::size_t position) const;
    void add(const Box& box, std::size_t position);
    void sort();

    Dims strides_;
    std::vector<Interval> intervals_;
};

}  // namespace shardwright
