#pragma once

#include "core/checkpoint/format.h"

namespace shardwright::api {

/// What a checkpoint must be written as for its own trainer to go on from it on other ranks.
struct ResumableForm {
    std::string format;
    /// "dp" or "fsdp", if the trainer cuts over that alone. Empty if it takes any layout that divides the model.
    std::string only_axis = {};

    /// It may look at the disk.
    [[nodiscard]] static ResumableForm of(const Checkpoint& opened);
};

/// Whether `format` is one trainer's, and so takes only that trainer's layouts.
[[nodiscard]] bool is_one_trainers(const Format& format);

}  // namespace shardwright::api
