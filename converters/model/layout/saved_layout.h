#pragma once

#include "core/layout/layout.h"

/// What a checkpoint itself says about how it was laid out.
namespace shardwright {

/// Nothing if the checkpoint records no mesh, or an impossible one.
[[nodiscard]] std::optional<Mesh> saved_mesh(const Checkpoint& checkpoint);

/// The mesh and specs that `checkpoint` was saved with. Nothing if it records no mesh.
[[nodiscard]] std::optional<Layout> layout_of(const Checkpoint& checkpoint);

}  // namespace shardwright
