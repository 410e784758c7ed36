#pragma once

#include "core/analysis/checks/reference.h"

namespace shardwright::checks {

/// What the checks of the bytes need to know beyond the checkpoint.
struct ByteCheckOptions {
    /// The checkpoint as its reader gave it, with no transform but a selection.
    const Checkpoint& stored;
    /// As for `check_replicas`.
    std::vector<std::string> differing_copies = {};
    /// Why the format may have no CRC-32s.
    std::string_view why_no_checksums = {};

    const Reference* against = nullptr;
    ModelFacts facts = {};
};

/// The names of the checks that `check_bytes` always makes, in its order.
[[nodiscard]] std::span<const std::string_view> byte_check_names();

/// Reads each tensor and each value once, and then the replicas. Damage in the index is not reported again.
[[nodiscard]] std::vector<Check> check_bytes(Checkpoint checkpoint, const ByteCheckOptions& options,
                                             EngineOptions engine, Progress& progress);

}  // namespace shardwright::checks
