#pragma once

#include <atomic>

#include "core/training/stager.h"

/// What the stagers share.
namespace shardwright::training::detail {

/// Host memory that holds one Snapshot at a time.
struct SnapshotBuffer {
    Device::Buffer bytes;
    std::int64_t size = 0;
    const Device* allocator = nullptr;
    std::atomic<bool> is_lent = false;
};

/// Room in `buffer` for copies of `sources`, once the Snapshot before has been let go. If there are sources on a
/// device, that allocates it, which for a GPU means pinned memory. It keeps its address unless it must grow.
[[nodiscard]] Snapshot make_room(const std::shared_ptr<SnapshotBuffer>& buffer, std::span<const Memory> sources);

/// Returns when each of `sources` is copied. `threads` is 0 for one on each core.
void copy_all(std::span<const Memory> sources, std::span<std::byte* const> copies, int threads);

}  // namespace shardwright::training::detail
