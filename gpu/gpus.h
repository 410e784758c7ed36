#pragma once

#include <atomic>
#include <condition_variable>
#include <initializer_list>

#include "core/gpu/cuda_module.h"
#include "gpu/slot.h"

namespace shardwright::gpu {

/// The slots that one operation takes its chunks through.
using Lane = std::vector<Slot>;

/// The GPUs of a Device, and the bounded streams and memory that it has on them. Any thread may use it.
class Gpus {
public:
    explicit Gpus(const CudaOptions& options);

    [[nodiscard]] const std::vector<int>& ordinals() const { return ordinals_; }
    [[nodiscard]] std::int64_t chunk_bytes() const { return chunk_bytes_; }
    [[nodiscard]] const BufferPool& pinned() const { return pinned_; }

    /// As `place_of`, but refuses memory of another GPU, since `Device::synchronize` would not cover it.
    [[nodiscard]] Place locate(const void* address) const;
    /// The GPU that holds the first resident operand, or else `next()`.
    [[nodiscard]] int choose(std::initializer_list<const void*> operands);
    /// Each in turn.
    [[nodiscard]] int next();

    /// As `Device::borrow_resident`, from each GPU in turn.
    [[nodiscard]] Device::Buffer borrow(std::int64_t bytes);

    /// Waits until one is free. A thread must not hold two.
    [[nodiscard]] Lane take_lane(int gpu);
    void return_lane(int gpu, Lane lane) noexcept;

private:
    struct Share {
        BufferPool borrowed;
        /// Those that were never used have no slots yet.
        std::vector<Lane> free_lanes;
    };

    std::vector<int> ordinals_;
    std::int64_t chunk_bytes_;
    BufferPool pinned_;
    std::map<int, Share> shares_;
    std::atomic<std::size_t> turns_ = 0;
    std::atomic<std::size_t> loans_ = 0;
    std::mutex mutex_;
    std::condition_variable lane_returned_;
};

}  // namespace shardwright::gpu
