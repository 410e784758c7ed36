#pragma once

#include "converters/formats/megatron/rank_merge.h"

/// Ties the optimizer state of mp_rank files to parameters. Their state dicts give the order, and master weights the
/// proof.
namespace shardwright::megatron {

/// The code of the note for a job that has parameter groups which Megatron's standard rules do not give.
inline constexpr Code own_groups = "own-groups";

/// What one mp_rank folder holds of the optimizer.
struct RankOptimizer {
    std::string folder;
    /// The member "optimizer" of model_optim_rng.pt, and the tensors in it, with their keys from there on.
    Value saved;
    std::vector<Tensor> tensors = {};
    /// Those of distrib_optim.pt.
    std::vector<Tensor> flat = {};
};

/// Takes the ranks one by one, and then gives a checkpoint the entries that torch_dist would have had.
class OptimizerJoiner {
public:
    explicit OptimizerJoiner(Value args) : args_(std::move(args)) {}

    /// Fills `rank.optimizer`. Throws "unproven-state" or "masters-differ".
    void add(const RankOptimizer& saved, RankState& rank);

    /// `checkpoint` has the weights that `state` was joined with. Throws "unproven-state", and then changes nothing.
    void finish(JoinedState state, Checkpoint& checkpoint) const;

private:
    void add_by_number(const RankOptimizer& saved, RankState& rank);
    void take_step(std::optional<std::int64_t> step);
    [[nodiscard]] Value shared_part_of(ValueRef member) const;

    Value args_;
    std::vector<Value> chain_;  ///< Of the first rank that has one.
    bool is_distributed_ = false;
    std::optional<std::int64_t> step_;
    /// As with PyTorch's Adam. The fused ones count in their groups.
    bool has_parameter_steps_ = false;
    bool has_own_groups_ = false;
};

}  // namespace shardwright::megatron
