#pragma once

#include "core/analysis/check.h"
#include "core/checkpoint/checkpoint.h"

/// The checks that read nothing but the index.
namespace shardwright::checks {

/// `sign` is what shows in this format that a save has finished, or is empty if nothing does.
[[nodiscard]] Check check_finished(const Checkpoint& checkpoint, std::string_view sign);

/// Whatever damage the other checks do not claim.
[[nodiscard]] Check check_entries(const Checkpoint& checkpoint);
[[nodiscard]] Check check_files(const Checkpoint& checkpoint);
[[nodiscard]] Check check_coverage(const Checkpoint& checkpoint);
/// It also fails a checkpoint without any element, since checking nothing is no pass.
[[nodiscard]] Check check_empty_weights(const Checkpoint& checkpoint);
/// `harms` are those of its notices that count against it.
[[nodiscard]] Check check_harms(const Checkpoint& checkpoint, std::span<const Diagnostic> harms);
[[nodiscard]] Check check_numbering(const Checkpoint& checkpoint);

/// An adapter may be for any of a model's layers, so what it lacks is no fault.
[[nodiscard]] bool is_of_adapter(std::string_view name);

/// The names of the model's tensors, and of those that only the damage still knows of, sorted.
[[nodiscard]] std::vector<std::string_view> weight_names(const Checkpoint& checkpoint);

}  // namespace shardwright::checks
