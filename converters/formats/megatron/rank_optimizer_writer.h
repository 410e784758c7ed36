#pragma once

#include <unordered_map>

#include "converters/formats/megatron/state_file.h"
#include "converters/model/optimizer_state.h"

namespace shardwright::megatron {

/// A parameter in one rank's state dict.
struct LocalParameter {
    std::size_t chunk;
    std::string name;
    std::size_t tensor;  ///< Among the checkpoint's.
    Dims shape;
    std::vector<Box> boxes;
};

/// Puts a rank's parameters into the order of `named_parameters()`. Those of one layer must be in the order of the
/// tensors that were read from mp_rank files.
void sort_as_registered(std::vector<LocalParameter>& parameters);

/// Lays optimizer state that is kept by parameter out as each rank's optimizer saves it.
class RankOptimizerWriter {
public:
    /// `checkpoint` must outlive it.
    explicit RankOptimizerWriter(const Checkpoint& checkpoint);

    [[nodiscard]] bool has_state() const { return !states_.empty(); }
    [[nodiscard]] bool is_distributed() const { return is_distributed_; }

    struct Rank {
        /// In the order of `named_parameters()`.
        std::vector<LocalParameter> parameters;
        int stage = 0;
        /// Of the ranks that hold the same parameters, only the first has them in its distrib_optim.pt.
        bool is_first_of_dense = true;
        bool is_first_of_experts = true;
    };

    /// Adds the member "optimizer" of model_optim_rng.pt.
    void add_state_dict(const Rank& rank, StateFile& file) const;
    /// Fills distrib_optim.pt.
    void add_buffers(const Rank& rank, StateFile& file) const;

private:
    using Trained = std::vector<const LocalParameter*>;

    /// The keys that lead to the chained optimizer `member`.
    [[nodiscard]] KeyPath keys_of(std::size_t member, KeyPath above) const;
    [[nodiscard]] Trained trained_by(std::size_t member, const Rank& rank) const;
    void add_by_number(std::size_t member, const Trained& trained, StateFile& file) const;
    void add_buffer(const KeyPath& keys, const Trained& trained, const Rank& rank, StateFile& file) const;
    [[nodiscard]] Key key_of_buffer(DType dtype) const;

    const Checkpoint& checkpoint_;
    std::vector<Value> chain_;
    bool is_distributed_ = false;
    /// For each weight that has any, the tensors of its state by their keys. All are numbers in the checkpoint.
    std::unordered_map<std::size_t, std::vector<std::pair<std::string, std::size_t>>> states_;
};

}  // namespace shardwright::megatron
