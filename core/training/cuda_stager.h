#pragma once

#include "core/training/stager.h"

namespace shardwright {
class SideStream;
}

namespace shardwright::training {

/// Stages GPU memory into one pinned buffer, which it keeps as a cached BlockingStager does. `stage` queues the copies
/// on a stream of its own, and copies what is not on its GPU meanwhile. It does not wait for the trainer's streams,
/// since the Checkpointer has done that.
class CudaStager final : public Stager {
public:
    /// `gpu` is CUDA's ordinal. Throws with the reason if there is no such GPU.
    explicit CudaStager(int gpu);
    ~CudaStager() override;

    [[nodiscard]] Snapshot stage(std::span<const Memory> sources) override;
    void synchronize() override;
    void close() override;

private:
    int gpu_;
    std::shared_ptr<detail::SnapshotBuffer> buffer_;
    /// Keeps the buffer lent while copies into it may be running, so it must outlast the stream.
    std::shared_ptr<void> being_filled_;
    std::unique_ptr<SideStream> stream_;
};

}  // namespace shardwright::training
