#pragma once

#include <span>
#include <vector>

#include "converters/formats/deepspeed/saved_run.h"

namespace shardwright::deepspeed {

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
};

/// `mesh` is one that `mesh_of` made. Throws, for the user, if the experts cannot be dealt out so.
[[nodiscard]] Repartition repartition(const SavedRun& run, std::span<const SavedAxis> mesh);

/// The axis `name`, or one of size 1.
[[nodiscard]] SavedAxis axis_of(std::span<const SavedAxis> mesh, const std::string& name);

}  // namespace shardwright::deepspeed
