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
    /// Those that no command opens: a run's steps, and a repository's other editions of its model.
    std::vector<std::string> unread = {};
};

/// Finds the parts of `step`, reads their indexes, and holds them to what its trainer needs. It does not ask whether
/// the save has finished. Nothing if it holds nothing in a known format. Throws if its weights do not open.
[[nodiscard]] std::optional<OpenedStep> open_step(const Step& step, std::span<const Format> formats);

struct Beside {
    std::vector<Part> parts;
    /// The paths of all that may hold tensors and is still not opened.
    std::vector<std::string> unread;
};

/// Opens what lies beside its parts.
[[nodiscard]] Beside open_beside(const OpenedStep& step, std::span<const Format> formats);

[[nodiscard]] bool has_optimizer(const OpenedStep& step);

/// Its checkpoint, with the entries of an optimizer that lies beside a model file too. That is for looking at: a
/// conversion copies such a file, so that the trainer finds it again.
[[nodiscard]] Checkpoint with_optimizer(OpenedStep step);

/// For a caller that takes only the weights: forgets what was found in the step's other parts.
void ignore_other_parts(Checkpoint& checkpoint);

}  // namespace shardwright::runs
