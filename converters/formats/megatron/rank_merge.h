#pragma once

#include <vector>

#include "core/checkpoint/checkpoint.h"

/// Joins the state dicts of model-parallel ranks, which record neither offsets nor split axes, into the tensors that
/// torch_dist would have stored.
namespace shardwright::megatron {

struct RankState {
    int tp = 0;
    int pp = 0;
    int ep = 0;
    int rank = unknown_rank;
    /// The tensors of each virtual chunk, named as in its state dict.
    std::vector<std::vector<Tensor>> chunks = {};
    /// Then only its experts are read, since another rank has the same of all else.
    bool is_dense_replica = false;
};

struct ModelFacts {
    int tp = 1;
    int pp = 1;
    int ep = 1;
    /// Then the last stage's `output_layer.weight` is a copy of the embedding.
    bool is_tied = false;
    /// Then layers keep their numbers in their names, as they also do if their tensors turn out to differ.
    bool has_unlike_layers = false;
    /// The experts' tensor-parallel size, if it is not `tp`. It must divide that.
    std::optional<int> expert_tp = std::nullopt;
    /// How many layers the decoder must come to.
    std::optional<int> layers = std::nullopt;
};

/// Adds the logical tensors to `checkpoint`. An absent rank leaves holes in them. Layers and experts are numbered by
/// counting, so without a whole stage or expert rank there are no tensors, only damage that names them.
///
/// A parameter whose split is not known is never joined on a guess: unless all ranks have the same, each rank's part
/// becomes a tensor of its own, `<name>.tp_<T>`.
void merge_ranks(const std::vector<RankState>& ranks, const ModelFacts& facts, Checkpoint& checkpoint);

}  // namespace shardwright::megatron
