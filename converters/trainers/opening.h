#pragma once

#include "converters/trainers/parts.h"

namespace shardwright::runs {

struct OpenedStep {
    /// The entries of its weights, and of the parts that open with them. It has the damage of every part.
    Checkpoint checkpoint;
    /// The label of the weights that stand for the step.
    std::string weights = {};
    /// The parts whose entries are not the checkpoint's.
    std::vector<Part> others = {};
    /// Absent if the step is one file.
    Folder folder = {};
    /// The paths of what lies beside the step's parts and may be other checkpoints, which no command but a check opens.
    std::vector<std::string> beside = {};
};

/// Finds the parts of `step`, reads their indexes, and holds them to what its trainer needs. It does not ask whether
/// the save has finished. Nothing if it holds nothing in a known format. Throws if its weights do not open.
[[nodiscard]] std::optional<OpenedStep> open_step(const Step& step, std::span<const Format> formats);

/// Opens what lies beside its parts.
[[nodiscard]] std::vector<Part> open_beside(const OpenedStep& step, std::span<const Format> formats);

/// For a caller that takes only the weights: forgets what was found in the step's other parts.
void ignore_other_parts(Checkpoint& checkpoint);

}  // namespace shardwright::runs
