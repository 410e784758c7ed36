#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/ranks/memory.h"

namespace shardwright::training {

/// One rank's side of a copy between two ranks.
struct Transfer {
    enum class Direction : std::uint8_t { send, receive };

    Direction direction;
    int peer;
    Memory memory;
};

/// The ranks of a job, and the two collectives that saving, loading and resharding need. Only the caller's thread uses
/// it, also during an asynchronous save. A rank that does not answer is an Error, after which it cannot be used again.
class Communicator {
public:
    Communicator() = default;
    Communicator(const Communicator&) = delete;
    Communicator& operator=(const Communicator&) = delete;
    virtual ~Communicator() = default;

    [[nodiscard]] virtual int rank() const = 0;
    [[nodiscard]] virtual int size() const = 0;

    /// Every rank's `message`, in the order of the ranks. Their lengths may differ.
    [[nodiscard]] virtual std::vector<std::string> all_gather(std::string_view message) = 0;

    /// Returns when this rank's `transfers` are done. The lists of all ranks are drawn, in order, from one list of
    /// copies between different ranks, so they may be carried out one by one or all at once. All ranks call it,
    /// also those that have none.
    virtual void exchange(std::span<const Transfer> transfers) = 0;
};

/// The Communicator of a job that has one rank. Any number of threads may share it.
[[nodiscard]] Communicator& single_process();

}  // namespace shardwright::training
