#pragma once

#include <map>
#include <vector>

#include "core/checkpoint/checkpoint.h"

/// Joins the state dicts of model-parallel ranks, which record neither offsets nor split axes, into the tensors that
/// torch_dist would have stored.
namespace shardwright::megatron {

/// What an optimizer keeps for one parameter, by keys such as "exp_avg". All have the parameter's shape.
using ParameterState = std::map<std::string, Tensor>;

struct RankState {
    int tp = 0;
    int pp = 0;
    int ep = 0;
    int rank = unknown_rank;
    /// The tensors of each virtual chunk, named as in its state dict.
    std::vector<std::vector<Tensor>> chunks = {};
    /// Then only its experts are read, since another rank has the same of all else.
    bool is_dense_replica = false;
    /// By a parameter's chunk and its name there.
    std::map<std::pair<std::size_t, std::string>, ParameterState> optimizer = {};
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

/// The ranks' optimizer state, joined as their weights are.
struct JoinedState {
    /// Named `optimizer.state.KEY.WEIGHT`.
    std::vector<Tensor> tensors;
    /// The weights that have state for only some of their layers, experts or ranks.
    std::vector<std::string> incomplete;
};

/// Adds the logical tensors to `checkpoint`. An absent rank leaves holes in them. Layers and experts are numbered by
/// counting, so without a whole stage or expert rank there are no tensors, only damage that names them.
///
/// A parameter whose split is not known is never joined on a guess: unless all ranks have the same, each rank's part
/// becomes a tensor of its own, `<name>.tp_<T>`.
JoinedState merge_ranks(const std::vector<RankState>& ranks, const ModelFacts& facts, Checkpoint& checkpoint);

}  // namespace shardwright::megatron
