#pragma once

#include "gpu/gpus.h"

namespace shardwright::gpu {

/// As `Device::gather_all`.
std::int64_t gather_on(Gpus& gpus, std::span<const Gather> pieces);

/// Throws unless `cast_floats` takes these dtypes.
void require_cast(DType from, DType to);

}  // namespace shardwright::gpu
