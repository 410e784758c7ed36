#pragma once

#include "converters/trainers/run.h"
#include "core/checkpoint/checkpoint.h"

/// What the format-neutral checks must be told about other people's files.
namespace shardwright::checks {

/// What shows that the save has finished, given that the reader found no sign against it. Empty if nothing can.
[[nodiscard]] std::string_view sign_of_finish(const Checkpoint& checkpoint);

/// What is wrong with the file that names the latest step: a trainer would not resume from it.
[[nodiscard]] std::vector<Damage> tracker_faults(const runs::Run& run);

/// Why the loss of a file could go unseen, or "".
[[nodiscard]] std::string_view why_loss_is_unseen(const Checkpoint& checkpoint);

/// Why none of the checkpoint's tensors may have a CRC-32, and what is verified instead.
[[nodiscard]] std::string_view why_no_checksums(const Checkpoint& checkpoint);

}  // namespace shardwright::checks
