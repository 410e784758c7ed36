#pragma once

#include "core/ranks/communicator.h"
#include "core/training/options.h"
#include "core/training/state.h"

namespace shardwright::training {

struct ReshardOptions {
    /// As for a load, with the source in the place of the checkpoint.
    Strictness strictness = Strictness::raise_unexpected;
    /// Convert between floating-point types, before sending. Otherwise another dtype is an error.
    bool cast = false;
    /// A cap on a rank's buffers, on each device that it has tensors on. Parts that are contiguous need none.
    std::int64_t memory = 256 * mebibyte;
    /// Gets each warning on rank 0. Without one they go to stderr.
    Log log = {};
};

/// The lists are sorted and the same on every rank.
struct ReshardReport {
    /// These entries keep what they held.
    std::vector<std::string> only_in_target = {};
    std::vector<std::string> only_in_source = {};
    /// Of tensors, between this rank and others.
    std::int64_t bytes_sent = 0;
    std::int64_t bytes_received = 0;
};

/// Fills the tensors of `target` and replaces its values from `source`, as a save and a load would, but from memory to
/// memory. The two may have any layouts over `ranks`, and either may be empty on a rank. A rank copies from itself what
/// it has, and replicas share the sending of the rest.
///
/// It is collective, and a failure on one rank is the same Error on all. Names, dtypes and shapes are checked before
/// anything changes, and the source never does. So the two must not share memory, except for a part that stays as it
/// is.
ReshardReport reshard(const State& source, State& target, Communicator& ranks = single_process(),
                      const ReshardOptions& options = {});

}  // namespace shardwright::training
