#pragma once

#include <optional>
#include <vector>

#include "converters/formats/deepspeed/packing.h"
#include "converters/formats/deepspeed/partition.h"
#include "converters/formats/deepspeed/rank_set.h"

namespace shardwright::deepspeed {

/// All ranks' optim_states files, merged.
class OptimStates {
public:
    /// `first` is the lowest rank that can be read, and speaks for all. `param_shapes` is from the model_states file.
    OptimStates(Partition first, RankSet files, ValueRef param_shapes);

    [[nodiscard]] const RankSet& files() const { return files_; }

    /// The trained parameters, under their own names.
    [[nodiscard]] std::vector<Tensor> master_weights() const;

    /// Adds what lies below `optimizer.`, arranged as torch's `get_optimizer_state_dict` arranges it.
    void add_optimizer(Checkpoint& checkpoint);

private:
    void add_states(Checkpoint& checkpoint);
    void add_groups(Checkpoint& checkpoint);
    void add_settings(Checkpoint& checkpoint);

    [[nodiscard]] std::vector<std::string> state_keys(std::size_t vector) const;
    /// Each rank's vector of the state `key`, if it is packed as the weights are. Otherwise empty.
    [[nodiscard]] std::vector<Tensor> packed_state(std::size_t vector, const std::string& key) const;
    /// Whether the state `key` is a number or the like that all ranks agree on, as a step count is.
    [[nodiscard]] bool is_common_state(std::size_t vector, const std::string& key) const;
    void add_unmerged_state(Checkpoint& checkpoint, std::size_t vector, const std::string& key);

    /// `held` of each rank, and a stand-in for each that is lost.
    [[nodiscard]] std::vector<Tensor> vectors_of(std::size_t vector, DType dtype,
                                                 const std::function<Tensor(const Partition&)>& held) const;

    Partition first_;
    RankSet files_;
    Packing packing_;
    std::vector<std::optional<Partition>> partitions_;  ///< By rank. Nothing for a lost one.
};

}  // namespace shardwright::deepspeed
