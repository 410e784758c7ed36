#pragma once

#include <map>
#include <string>

#include "converters/formats/deepspeed/packing.h"
#include "converters/formats/deepspeed/partition.h"

namespace shardwright::deepspeed {

/// How a save deals the trained parameters out to its ranks.
///
/// A vector of experts exists once for each expert-parallel rank, with other experts under the same names, and each of
/// those is cut only over the ranks that have the same experts. With four ranks and two experts:
///
///                       rank 0        rank 1        rank 2        rank 3
///     usually           e0, part 0    e1, part 0    e0, part 1    e1, part 1
///     data first        e0, part 0    e0, part 1    e1, part 0    e1, part 1
struct Partitioning {
    struct Place {
        int expert_rank;
        int part;
    };

    /// Of the save by `ranks` ranks that has these two files.
    [[nodiscard]] static Partitioning saved(const Partition& first, const RankFile& model, int ranks);

    Packing packing;
    int ranks;
    /// DeepSpeed's `use_data_before_expert_parallelism`.
    bool is_data_first = false;
    /// How many experts each layer has on all ranks together, by `ExpertName::layer`.
    std::map<std::string, std::int64_t> experts = {};

    /// 1 for a vector without experts.
    [[nodiscard]] int expert_ranks(std::size_t vector) const { return ranks / packing.parts(vector); }
    /// The most that any vector has.
    [[nodiscard]] int expert_ranks() const;

    [[nodiscard]] int rank_at(std::size_t vector, Place place) const;
    [[nodiscard]] Place place_of(std::size_t vector, int rank) const { return place_of(vector, rank, is_data_first); }
    [[nodiscard]] Place place_of(std::size_t vector, int rank, bool has_data_first) const;

    /// What the parameter that an expert-parallel rank has in `slot` is called in the whole model.
    [[nodiscard]] std::string name_on(const Packing::Slot& slot, int expert_rank) const;
};

/// The axes of a save. `ep` is among them only if it is more than 1.
[[nodiscard]] std::vector<SavedAxis> mesh_of(int ranks, int expert_ranks, bool is_data_first);

/// The config that the run was given. Absent if it was given as a path, since DeepSpeed then saves only that.
[[nodiscard]] ValueRef config_of(const RankFile& model);

[[nodiscard]] bool is_true(ValueRef flag);

}  // namespace shardwright::deepspeed
