#pragma once

#include "app/launch/round_trip/job.h"

namespace shardwright::launch {

/// What came of a round trip, as far as it got.
struct TripRecord {
    std::vector<TripResult> saved = {};  ///< One for each rank, if they came to an end.
    std::vector<TripResult> loaded = {};
    /// What the launching program found: a rank's death, or a difference between two saves.
    std::vector<Finding> faults = {};
    /// The tensors that the layouts leave whole for want of a rule.
    std::size_t uncovered = 0;

    [[nodiscard]] bool has_faults() const;
    /// Whether NCCL carried a byte. Only a load has parts to send.
    [[nodiscard]] bool has_used_nccl() const;
    /// Where the state was and how it was sent, with the reason. Empty unless both halves came to an end.
    [[nodiscard]] std::string hardware() const;
};

/// For a trip that saves again: adds a fault for each way in which the two saves differ.
void compare_saves(const TripOrder& order, TripRecord& record, Progress& progress);

/// Gives `check` its status, message and findings.
void judge(const TripOrder& order, const Checkpoint& model, const TripRecord& record, Check& check);

}  // namespace shardwright::launch
