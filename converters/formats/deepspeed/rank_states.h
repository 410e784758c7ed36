#pragma once

#include <unordered_map>

#include "converters/formats/deepspeed/rank_archive.h"
#include "converters/formats/deepspeed/repartition.h"

namespace shardwright::deepspeed {

/// Pickles what DeepSpeed would have saved on the ranks of a checkpoint's mesh: the source's own dicts, with all that
/// depends on the ranks made anew.
class RankStates {
public:
    /// Of what `adapt` gave, which must outlive this.
    explicit RankStates(const Checkpoint& checkpoint);

    [[nodiscard]] const SavedRun& run() const { return run_; }
    [[nodiscard]] int ranks() const { return target_.partitioning.ranks; }

    /// `saved` is the model_states file that `rank` takes its buffers and the caller's state from.
    void model_states(RankArchive& out, const RankFile& saved, int rank) const;
    void optim_states(RankArchive& out, int rank) const;

private:
    void param_shapes(RankArchive& out) const;
    void regrouped_schedule(RankArchive& out, ValueRef state, std::size_t depth) const;
    void frozen_fragments(RankArchive& out, const RankFile& saved, int rank) const;

    void wrapped_optimizer(RankArchive& out, int rank) const;
    void param_groups(RankArchive& out) const;
    void state(RankArchive& out, std::size_t vector, int rank, bool is_lean) const;
    void slice_mapping(RankArchive& out, std::size_t vector, int rank) const;
    [[nodiscard]] std::int64_t padding(std::size_t vector, int rank) const;

    /// The rank's part of the master weights, or of the state `key`.
    void flat_part(RankArchive& out, std::size_t vector, int rank, std::string_view key, bool is_lean) const;

    /// Throws if the checkpoint lacks it.
    [[nodiscard]] std::size_t number_of(const std::string& name) const;

    const Checkpoint& checkpoint_;
    SavedRun run_;
    Repartition target_;
    /// The separate BF16 optimizer saves the padding of its master weights.
    bool is_bf16_optimizer_;
    std::unordered_map<std::string_view, std::size_t> numbers_;
};

}  // namespace shardwright::deepspeed
