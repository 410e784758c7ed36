#pragma once

#include <functional>

#include "core/ranks/communicator.h"
#include "core/training/detail/exchange_plan.h"

namespace shardwright::training::detail {

/// Fills each of `into` with the elements of the band at the same position.
using BandMaker = std::function<void(std::span<const Band> bands, std::span<const Memory> into)>;

struct ExchangeRequest {
    /// The boxes that all ranks want, and this rank's memory for them.
    const GlobalIndex& wanted;
    const LocalState& local;
    /// The same on all ranks, but for their `memory`.
    std::span<const SourceBox> source_boxes;
    BandMaker make;
    /// A cap on the buffers. The lowest of any rank counts.
    std::int64_t memory;
};

/// Bytes between this rank and others.
struct Traffic {
    std::int64_t sent = 0;
    std::int64_t received = 0;
};

/// Plans an exchange and carries it out, whatever memory the blocks are in and whatever carries the messages. It is
/// collective, and a failure on one rank is the same Error on all.
Traffic exchange(Communicator& ranks, const ExchangeRequest& request);

}  // namespace shardwright::training::detail
