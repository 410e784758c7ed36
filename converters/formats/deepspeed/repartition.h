#pragma once

#include <span>
#include <vector>

#include "converters/formats/deepspeed/saved_run.h"

namespace shardwright::deepspeed {

/// `split_params_into_different_moe_groups_for_optimizer` starts another group rather than exceed this many elements.
inline constexpr std::int64_t default_expert_group_size = 178'956'971;

/// How DeepSpeed would partition the model of a save on other ranks. It loads flat vectors without looking at names, so
/// this must be its own choice to the element.
struct Repartition {
    Partitioning partitioning;
    /// For each vector, the saved one whose settings and counters it has.
    std::vector<std::size_t> origins = {};
    /// As `Partition::gaps`.
    std::vector<Dims> gaps = {};
    /// The settings that the save does not tell and that matter here, with the values that were taken.
    std::vector<std::string> assumed = {};
    /// Whether the optimizer's groups are others than the saved ones. Each is then a vector.
    bool is_regrouped = false;
};

/// `mesh` is one that `mesh_of` made. Throws, for the user, if the experts cannot be dealt out so.
[[nodiscard]] Repartition repartition(const SavedRun& run, std::span<const SavedAxis> mesh,
                                      std::int64_t expert_group_size = default_expert_group_size);

/// The axis `name`, or one of size 1.
[[nodiscard]] SavedAxis axis_of(std::span<const SavedAxis> mesh, const std::string& name);

}  // namespace shardwright::deepspeed
