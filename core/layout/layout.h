#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/checkpoint/checkpoint.h"
#include "core/layout/mesh.h"
#include "core/layout/rules.h"

namespace shardwright {

/// Gives each rank its boxes.
struct Layout {
    Mesh mesh;
    /// The user's rules, which count before the built-in ones.
    Rules rules = {};
};

struct RankBox {
    Box box;
    int rank;
};

/// Who stores what: every element of every tensor is in exactly one box.
struct Placement {
    int ranks = 1;
    /// The boxes of each of a checkpoint's tensors. A box is empty only if its tensor is.
    std::vector<std::vector<RankBox>> tensors;
    /// The tensors that tensor parallelism leaves whole because no rule covers them.
    std::vector<std::string> uncovered;
    std::vector<std::string> notices;
};

/// Cuts as DTensor does: by `tp` first, then by `fsdp`. A box that several ranks hold is stored by the one that has
/// least to store so far.
[[nodiscard]] Placement place(const Checkpoint& checkpoint, const Layout& layout);

/// Keeps the boxes and ranks that the checkpoint has.
[[nodiscard]] Placement place_as_stored(const Checkpoint& checkpoint);

}  // namespace shardwright
