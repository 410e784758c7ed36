#pragma once

#include <set>
#include <string>

#include "core/checkpoint/checkpoint.h"

/// Saying in one sentence all that a save lacks. Whole ranges of ranks show that a node's files were left behind.
namespace shardwright {

/// "The files of ranks 4 to 7 are missing: 4 of the 8 ranks." Empty if every rank below `count` is `present`.
[[nodiscard]] std::string describe_missing_ranks(const std::set<int>& present, int count);

/// Adds that to the first damage, if a tensor has a hole. For saves in which a rank may rightly have no file.
void explain_holes(Checkpoint& checkpoint, const std::set<int>& present, int count);

/// As `describe_missing_ranks`, for the placeholders among the checkpoint's files, by rank where their names tell it,
/// and otherwise by name. Empty if there are fewer than two.
[[nodiscard]] std::string describe_missing_files(const Checkpoint& checkpoint);

}  // namespace shardwright
