#pragma once

#include "core/checkpoint/checkpoint.h"

namespace shardwright::gui {

/// What a checkpoint must be written as for its own trainer to go on from it on other ranks.
struct ResumableForm {
    std::string format;
    /// "dp" or "fsdp", if the trainer cuts over that alone. Empty if it takes any layout that divides the model.
    std::string only_axis = {};

    /// It may look at the disk: call it in a job.
    [[nodiscard]] static ResumableForm of(const Checkpoint& opened);
};

}  // namespace shardwright::gui
