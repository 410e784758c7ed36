#pragma once

#include "core/checkpoint/format.h"

/// A zarr array, or a tree of folders of them, with no index above: what JAX's own serialization, Levanter and
/// zarr-python write. It is only read.
namespace shardwright::zarr {

/// False for a folder of steps.
[[nodiscard]] bool detect(const Location& location);
[[nodiscard]] Checkpoint open(const Location& location);

}  // namespace shardwright::zarr
