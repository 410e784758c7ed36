#pragma once

#include <string>

#include "core/checkpoint/entry.h"
#include "core/tensor/slice.h"

namespace shardwright::cli {

/// A slice of a tensor in nested brackets, as NumPy prints one. Of a large slice, only the edges are read and shown.
[[nodiscard]] std::string array_text(const Tensor& tensor, const Slice& slice);

}  // namespace shardwright::cli
