#pragma once

#include <vector>

#include "converters/formats/deepspeed/rank_file.h"

namespace shardwright::deepspeed {

inline constexpr int max_ranks = 100'000;

/// What one rank's optim_states file holds.
struct Partition {
    /// Throws if the file is not in a known form. Errors name the file.
    explicit Partition(RankFile saved);

    /// Throws unless this and `other` are of one save, as far as their content tells.
    void require_same_save_as(const Partition& other) const;

    /// For each vector, the elements that are skipped after each of its parameters. Empty if that is not saved.
    [[nodiscard]] std::vector<Dims> gaps() const;

    /// Equal for two ranks that have the same part of `vector`, and hardly ever for others.
    [[nodiscard]] std::string part_fingerprint(std::size_t vector) const;

    RankFile file;
    /// The state of ZeRO's own optimizer, which wraps the user's.
    ValueRef wrapper;
    int stage = 0;
    /// Over how many ranks each vector is cut, and the most of those.
    std::vector<int> parts;
    int rank_count = 0;
    /// The flat vectors of master weights: one for each group, or in stage 3 for each sub-group.
    std::vector<Tensor> weights;

    /// The state dict of the wrapped optimizer. Absent if it was stripped from the file.
    ValueRef wrapped;
    /// For each vector, the wrapped optimizer's state: a dict, or absent. Empty if `wrapped` has an unknown form.
    std::vector<ValueRef> states;
    /// For each vector, the index of its parameter group. Empty if those are not saved.
    std::vector<std::size_t> groups;

private:
    void read_parts();
    void read_wrapped_optimizer();
    [[nodiscard]] std::string step_fingerprint() const;
};

/// Whether `key` of `Partition::wrapper` holds vectors or says how they are cut, so that merging uses it up.
[[nodiscard]] bool describes_partition(std::string_view key);

}  // namespace shardwright::deepspeed
