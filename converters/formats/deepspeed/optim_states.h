#pragma once

#include <optional>
#include <vector>

#include "converters/formats/deepspeed/partitioning.h"
#include "converters/formats/deepspeed/rank_set.h"

namespace shardwright::deepspeed {

/// All ranks' optim_states files, merged.
class OptimStates {
public:
    /// `first` is the lowest rank that can be read, and speaks for all.
    OptimStates(Partition first, RankSet files, const RankFile& model);

    [[nodiscard]] const RankSet& files() const { return files_; }

    [[nodiscard]] const Partitioning& partitioning() const { return partitioning_; }

    /// The trained parameters, under their own names.
    [[nodiscard]] std::vector<Tensor> master_weights() const;

    /// Adds what lies below `optimizer.`, arranged as torch's `get_optimizer_state_dict` arranges it.
    void add_optimizer(Checkpoint& checkpoint);

private:
    [[nodiscard]] bool shows_data_first() const;

    void add_states(Checkpoint& checkpoint);
    void add_common_state(Checkpoint& checkpoint, std::size_t vector, const std::string& key);
    void add_groups(Checkpoint& checkpoint);
    void add_settings(Checkpoint& checkpoint);

    /// Of the parameters in `vector`, on all expert-parallel ranks.
    [[nodiscard]] std::vector<std::string> names_in(std::size_t vector) const;
    [[nodiscard]] std::vector<std::string> state_keys(std::size_t vector) const;
    /// The state `key` of each parameter, under the parameter's name, if it is packed as the weights are.
    [[nodiscard]] std::optional<std::vector<Tensor>> packed_state(std::size_t vector, const std::string& key) const;
    /// Whether the state `key` is a number or the like that all ranks agree on, as a step count is.
    [[nodiscard]] bool is_common_state(std::size_t vector, const std::string& key) const;
    void add_unmerged_state(Checkpoint& checkpoint, std::size_t vector, const std::string& key);

    /// The parameters in `vector`, out of what is `held` by each rank. A stand-in takes the place of a lost one.
    [[nodiscard]] std::vector<Tensor> joined(std::size_t vector, DType dtype,
                                             const std::function<Tensor(const Partition&)>& held) const;

    Partition first_;
    RankSet files_;
    Partitioning partitioning_;
    std::vector<std::optional<Partition>> partitions_;  ///< By rank. Nothing for a lost one.
};

}  // namespace shardwright::deepspeed
