#include "gpu/buffer_pool.h"

#include <algorithm>
#include <bit>

#include "core/base/checked.h"
#include "core/base/units.h"

namespace shardwright::gpu {
namespace {

/// Four sizes to each power of two, so that a buffer is at most a quarter larger than was asked for.
std::int64_t size_class_of(std::int64_t bytes) {
    const std::int64_t size = std::max(bytes, 4 * kibibyte);
    return round_up(size, static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(size)) / 4));
}

}  // namespace

BufferPool::BufferPool(Allocate allocate, std::int64_t largest, std::int64_t budget)
    : allocate_(std::move(allocate)), largest_(largest), budget_(budget) {}

Device::Buffer BufferPool::take(std::int64_t bytes) const {
    Device::Buffer buffer = take_within_budget(bytes);
    return buffer ? buffer : allocate_(bytes);
}

Device::Buffer BufferPool::take_within_budget(std::int64_t bytes) const {
    if (bytes > largest_) return nullptr;
    const std::int64_t size = size_class_of(bytes);
    std::unique_lock lock(shelf_->mutex);
    Device::Buffer buffer;
    if (auto found = shelf_->idle.extract(size)) {
        buffer = std::move(found.mapped());
    } else {
        if (!make_room(size)) return nullptr;
        buffer = allocate_(size);
        shelf_->held += size;
    }
    lock.unlock();
    const auto give_back = [shelf = shelf_, size, buffer](std::byte*) mutable {
        const std::scoped_lock returning(shelf->mutex);
        shelf->idle.emplace(size, std::move(buffer));
    };
    return {buffer.get(), give_back};
}

bool BufferPool::make_room(std::int64_t size) const {
    while (shelf_->held + size > budget_ && !shelf_->idle.empty()) {
        shelf_->held -= shelf_->idle.extract(std::prev(shelf_->idle.end())).key();
    }
    return shelf_->held + size <= budget_;
}

}  // namespace shardwright::gpu
