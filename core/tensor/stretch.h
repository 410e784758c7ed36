#pragma once

#include "core/tensor/box.h"

namespace shardwright {

/// The largest box of at most `most` elements that are consecutive in the C order of `region`, from number `first` on.
[[nodiscard]] Box stretch_at(const Box& region, std::int64_t first, std::int64_t most);

}  // namespace shardwright
