#pragma once

#include "core/analysis/checks/checksum_audit.h"
#include "core/checkpoint/checkpoint.h"

namespace shardwright::checks {

/// Holds every bit of every stored replica against the shard that is read in its place. `stored` must come from a
/// reader, with no transform but a selection. `engine` must tell `audit` of wrong checksums.
///
/// `differing` are the entries that the reader found to differ between ranks without keeping the copies.
[[nodiscard]] Check check_replicas(const Checkpoint& stored, std::span<const std::string> differing,
                                   const Engine& engine, ChecksumAudit& audit);

}  // namespace shardwright::checks
