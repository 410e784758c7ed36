#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/base/diagnostic.h"
#include "core/checkpoint/checkpoint.h"
#include "core/layout/mesh.h"
#include "core/layout/rules.h"

namespace shardwright {

/// For each axis of a tensor, the mesh axes that cut it, the one that makes the largest parts first. As in JAX.
using PartitionSpec = std::vector<std::vector<std::string>>;

/// Gives each rank its boxes.
struct Layout {
    Mesh mesh;
    /// The user's rules, which count first.
    Rules rules = {};
    /// By a tensor's name. They count next, then the specs that the tensors were saved with, then the model's rules.
    std::map<std::string, PartitionSpec> specs = {};
    /// A `Conversion` fills this in.
    ModelRules model = {};
};

struct RankBox {
    Box box;
    int rank;
};

/// How a tensor lies on a mesh. Its boxes may be finer: stacked layers and segments are stored one by one.
struct TensorSpec {
    PartitionSpec axes;
    /// Then the names are those of `Mesh::experts()`.
    bool is_of_experts = false;
};

/// Who stores what: every element of every tensor is in exactly one box.
struct Placement {
    int ranks = 1;
    /// The boxes of each of a checkpoint's tensors. A box is empty only if its tensor is.
    std::vector<std::vector<RankBox>> tensors;
    /// The tensors that a model-parallel axis leaves whole because no rule covers them.
    std::vector<std::string> uncovered;
    Diagnostics notices;

    /// Nothing if only the boxes are known.
    std::optional<Mesh> mesh = std::nullopt;
    /// One for each tensor, or none at all. Nothing for a tensor whose place on the mesh is not known.
    std::vector<std::optional<TensorSpec>> specs = {};
};

/// A box that several ranks hold is stored by one of them, so that all store about as much. Throws if the layout does
/// not divide the model, or has an axis that nothing gives a meaning.
[[nodiscard]] Placement place(const Checkpoint& checkpoint, const Layout& layout);

/// For each tensor, all the boxes that `rank` has in its memory, whether or not it is the one to store them. They are
/// ordered by layer, expert and segment. There are none of a tensor that it has no element of, unless that is empty.
[[nodiscard]] std::vector<std::vector<Box>> boxes_held(const Checkpoint& checkpoint, const Layout& layout, int rank);

/// The spec that `tensor` was saved with, with an entry for each of its axes. Nothing if it has none.
[[nodiscard]] std::optional<PartitionSpec> saved_spec(const Tensor& tensor);

/// Keeps the boxes and ranks that the checkpoint has. Given the mesh that it was saved on, it keeps the specs too.
[[nodiscard]] Placement place_as_stored(const Checkpoint& checkpoint, std::optional<Mesh> saved_on = std::nullopt);

/// Gives each tensor the boxes and ranks of its counterpart in `model`: a tensor of the same shape, whose name differs
/// at most by a prefix or by the keys of optimizer state. Those without one stay whole. Throws if none has one.
[[nodiscard]] Placement place_like(const Checkpoint& checkpoint, const Checkpoint& model);

}  // namespace shardwright
