#pragma once

#include "core/layout/layout.h"

/// What a checkpoint itself says about how it was laid out.
namespace shardwright {

/// Nothing if the checkpoint records no mesh, or an impossible one.
[[nodiscard]] std::optional<Mesh> saved_mesh(const Checkpoint& checkpoint);

/// The mesh and specs that `checkpoint` was saved with. Nothing if it records no mesh.
[[nodiscard]] std::optional<Layout> layout_of(const Checkpoint& checkpoint);

/// The sizes that shapes do not show.
struct ModelSizes {
    std::optional<std::int64_t> heads;
    std::optional<std::int64_t> query_groups;
    bool is_gated = false;
};

/// From the checkpoint's settings, or else from the config.json beside it.
[[nodiscard]] ModelSizes sizes_of(const Checkpoint& checkpoint);

}  // namespace shardwright
