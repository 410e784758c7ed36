#pragma once

#include <span>
#include <vector>

#include "core/tensor/box.h"

namespace shardwright {

/// Finds the boxes of one tensor that a region may touch, without testing them all.
///
/// The boxes are put in C order, and each few neighbours get a box around them, level upon level. For a grid of any
/// form, a search then costs the logarithm of their number for each one that it finds.
class BoxIndex {
public:
    BoxIndex() = default;

    /// Indexes the `box` member of each of `parts`. All must lie inside `shape`.
    template <typename Parts>
    BoxIndex(const Dims& shape, const Parts& parts) : axes_(shape.size()) {
        std::vector<const Box*> boxes;
        boxes.reserve(std::size(parts));
        for (const auto& part : parts) boxes.push_back(&part.box);
        build(boxes);
    }

    /// The positions of all boxes that intersect `region`, and perhaps of some that only come near it. They are in the
    /// order of the boxes' origins.
    [[nodiscard]] std::vector<std::size_t> candidates(const Box& region) const;

private:
    struct Range {
        std::int64_t begin;
        std::int64_t end;
    };
    /// For each group of the level below, a Range for each axis.
    using Level = std::vector<Range>;

    void build(std::span<const Box* const> boxes);
    void search(const Box& region, std::size_t level, std::size_t group, std::vector<std::size_t>& found) const;

    std::size_t axes_ = 0;
    std::vector<std::size_t> positions_;  ///< Of the boxes that are not empty.
    std::vector<Level> levels_;           ///< From the finest. The last is one group.
};

}  // namespace shardwright
