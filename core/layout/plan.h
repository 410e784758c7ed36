#pragma once

#include <string>
#include <vector>

#include "core/base/diagnostic.h"
#include "core/checkpoint/checkpoint.h"

namespace shardwright {

struct PlannedFile {
    std::string name;
    std::int64_t size = 0;
};

/// The elements of `box`, in C order, at `offset` in a file.
struct PlannedShard {
    Box box;
    int rank = unknown_rank;
    std::size_t file = 0;
    std::int64_t offset = 0;
};

/// Which bytes go where. It is plain data, complete before anything is written: a dry run prints it, the window draws
/// it, and the engine carries it out.
struct Plan {
    /// Whether the target is a folder of `files`. If not, it is the only one of them.
    bool is_folder = true;
    std::vector<PlannedFile> files;
    /// The shards of each of the checkpoint's tensors. There are none for a tensor that is stored some other way, such
    /// as one tied to an earlier one.
    std::vector<std::vector<PlannedShard>> tensors;
    /// Whether the format stores a CRC-32 of each shard.
    bool needs_checksums = false;

    /// What the target cannot hold.
    std::vector<Omission> omissions;
    Diagnostics notices;

    [[nodiscard]] std::int64_t total_bytes() const;
};

/// Bytes of the target that rank `to` stores and rank `from` stored in the source. Where a format has no ranks, all is
/// on rank 0.
struct RankFlow {
    int from;
    int to;
    std::int64_t bytes;
};

/// Ordered by `from`, then `to`.
[[nodiscard]] std::vector<RankFlow> flows_of(const Checkpoint& checkpoint, const Plan& plan);

}  // namespace shardwright
