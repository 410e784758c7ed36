#pragma once

#include "core/analysis/checks/checksum_audit.h"
#include "core/checkpoint/checkpoint.h"

namespace shardwright::checks {

/// Each rank has generators and a position in the data of its own, and they look like replicas in an index.
[[nodiscard]] bool is_each_ranks_own(std::string_view name);

/// Batch norm's statistics and float8's running maxima drift apart between data-parallel ranks in a sound run.
[[nodiscard]] bool may_drift(std::string_view name);

/// Holds every bit of every stored replica against the shard that is read in its place. `stored` must come from a
/// reader, with no transform but a selection. `engine` must tell `audit` of wrong checksums.
///
/// `differing` are the entries that the reader found to differ between ranks without keeping the copies.
[[nodiscard]] Check check_replicas(const Checkpoint& stored, std::span<const std::string> differing,
                                   const Engine& engine, ChecksumAudit& audit);

}  // namespace shardwright::checks
