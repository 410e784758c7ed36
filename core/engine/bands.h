#pragma once

#include <cstdint>

#include "core/tensor/box.h"

namespace shardwright {

/// Cuts a box into bands: boxes that are consecutive stretches of its elements in C order.
///
/// A band has extent 1 on the leading axes, a range on one axis, and all of the trailing ones. So the part of a band
/// that lies in any C-order shard, source or target, is a single range of bytes.
class Bands {
public:
    /// No band has more than `max_elements`, which must be at least 1. An empty box has no bands.
    Bands(Box box, std::int64_t max_elements);

    [[nodiscard]] std::int64_t count() const { return count_; }
    [[nodiscard]] Box operator[](std::int64_t index) const;

private:
    Box box_;
    std::size_t axis_ = 0;       ///< The axis with the range.
    std::int64_t step_ = 1;      ///< The length of that range.
    std::int64_t per_line_ = 1;  ///< Ranges along that axis.
    std::int64_t count_;
};

}  // namespace shardwright
