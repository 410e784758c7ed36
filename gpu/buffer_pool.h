#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "core/engine/device.h"

namespace shardwright::gpu {

/// Keeps buffers that were let go for the next who asks. CUDA takes milliseconds to allocate one, and stops the whole
/// GPU to free it. Any thread may use the pool, and its buffers may outlive it.
class BufferPool {
public:
    using Allocate = std::function<Device::Buffer(std::int64_t bytes)>;

    /// It keeps buffers of up to `largest` bytes, and `budget` bytes of them in all.
    BufferPool(Allocate allocate, std::int64_t largest, std::int64_t budget);

    [[nodiscard]] Device::Buffer take(std::int64_t bytes) const;
    /// Null if the buffers that are in use would exceed the budget.
    [[nodiscard]] Device::Buffer take_within_budget(std::int64_t bytes) const;

private:
    struct Shelf {
        std::mutex mutex;
        std::multimap<std::int64_t, Device::Buffer> idle;
        std::int64_t held = 0;  ///< Idle or in use.
    };

    /// Whether the budget has `size` left, after freeing idle buffers if need be. The shelf must be locked.
    [[nodiscard]] bool make_room(std::int64_t size) const;

    Allocate allocate_;
    std::int64_t largest_;
    std::int64_t budget_;
    std::shared_ptr<Shelf> shelf_ = std::make_shared<Shelf>();
};

}  // namespace shardwright::gpu
