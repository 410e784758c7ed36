#pragma once

#include <cstdint>
#include <string>

#include "core/tensor/box.h"

namespace shardwright {

/// Tells whether boxes hold every element of a tensor exactly once, in time linear in their number.
///
/// Each element gets a pseudo-random weight that is a product over its axes, so the weight of a box is a product of
/// differences. The boxes tile the tensor if their weights add up to the tensor's. A faulty tiling passes with a
/// probability of about `axes` / 2^61.
class Coverage {
public:
    explicit Coverage(Dims shape) : shape_(std::move(shape)) {}

    void add(const Box& box);

    /// What is wrong with the boxes added so far, or "" if they tile the tensor.
    [[nodiscard]] std::string fault() const;

private:
    Dims shape_;
    std::int64_t elements_ = 0;
    std::uint64_t weight_ = 0;
    std::string stray_;
};

}  // namespace shardwright
