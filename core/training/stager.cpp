#include "core/training/stager.h"

#include "core/training/detail/snapshot.h"

namespace shardwright::training {

Snapshot BlockingStager::stage(std::span<const Memory> sources) {
    const auto buffer = cached_ ? cached_ : std::make_shared<detail::SnapshotBuffer>();
    if (options_.cache) cached_ = buffer;
    Snapshot snapshot = detail::make_room(buffer, sources);
    detail::copy_all(sources, snapshot.copies, options_.threads);
    return snapshot;
}

}  // namespace shardwright::training
