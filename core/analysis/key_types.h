#pragma once

#include "core/analysis/diff.h"

namespace shardwright {

/// One mismatch for each container whose keys are spelled alike on both sides but are of other types, as 0 and "0".
/// Only what both formats record is compared. Items that cannot be read are passed over.
[[nodiscard]] std::vector<Comparison> compare_key_types(const Checkpoint& left, const Checkpoint& right,
                                                        bool tensors_only);

}  // namespace shardwright
