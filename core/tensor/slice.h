#pragma once

#include <string_view>

#include "core/tensor/box.h"

namespace shardwright {

struct Slice {
    Box box;
    Dims shape;  ///< The box's shape without the axes that a single index removed.
};

/// Reads a NumPy-style slice of a tensor of `shape`, such as "0:4,:", "[-1, 8:]" or "..., 0". There are no steps.
[[nodiscard]] Slice parse_slice(std::string_view text, const Dims& shape);

}  // namespace shardwright
