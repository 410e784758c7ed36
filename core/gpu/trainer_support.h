#pragma once

#include <span>
#include <string>

#include "core/ranks/communicator.h"

/// What the CUDA module gives core/training beside a Device. One thread at a time may use each.
namespace shardwright {

/// A stream on one GPU that neither waits for any other nor holds one up. Its destructor waits for its copies.
class SideStream {
public:
    virtual ~SideStream() = default;

    /// From that GPU's memory to pinned memory.
    virtual void start_download(const std::byte* from, std::byte* to, std::int64_t bytes) = 0;
    /// Returns when all that were started are complete.
    virtual void synchronize() = 0;
};

/// One rank's NCCL communicator, with a stream of its own. A call that fails, or that returns false since its time ran
/// out, has aborted it, so that nothing touches the caller's memory any more. It must not be used after that.
///
/// The destructor aborts too, and waits for no other rank. So all ranks must be known to have ended their exchanges.
class NcclLink {
public:
    virtual ~NcclLink() = default;

    /// For one rank to make, and all to join with.
    [[nodiscard]] virtual std::string make_id() const = 0;
    [[nodiscard]] virtual bool join(const std::string& id, int rank, int ranks) = 0;

    /// Carries out `transfers`, which are all in the memory of its GPU, as one group.
    [[nodiscard]] virtual bool exchange(std::span<const training::Transfer> transfers) = 0;
};

}  // namespace shardwright
