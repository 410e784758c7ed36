#pragma once

#include "core/checkpoint/checkpoint.h"

namespace shardwright::orbax {

/// Puts every entry below one of the items that Tunix's CheckpointManager saves, or in its custom metadata, with keys
/// as Flax NNX has them. Entries keep their order, none is dropped, and doing it again changes nothing. Throws if there
/// is no tensor of a model.
[[nodiscard]] Checkpoint with_tunix_keys(Checkpoint checkpoint);

}  // namespace shardwright::orbax
