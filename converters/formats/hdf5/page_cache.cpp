#include "converters/formats/hdf5/page_cache.h"

#include <algorithm>
#include <list>
#include <map>
#include <mutex>

#include "core/base/parallel.h"

namespace shardwright::hdf5 {
namespace {

struct Slot {
    std::mutex filling;
    std::vector<std::byte> bytes;
};

class Cache {
public:
    std::shared_ptr<Slot> slot_for(const PageKey& key, std::int64_t size) {
        constexpr std::int64_t bookkeeping_bytes = 256;
        const std::scoped_lock lock(mutex_);
        if (const auto known = places_.find(key); known != places_.end()) {
            by_age_.splice(by_age_.end(), by_age_, known->second);
            return known->second->slot;
        }
        bytes_ += size + bookkeeping_bytes;
        for (; bytes_ > capacity_ && !by_age_.empty(); by_age_.pop_front()) {
            bytes_ -= by_age_.front().cost;
            places_.erase(by_age_.front().key);
        }
        places_[key] = by_age_.insert(by_age_.end(), {key, size + bookkeeping_bytes, std::make_shared<Slot>()});
        return by_age_.back().slot;
    }

private:
    struct Held {
        PageKey key;
        std::int64_t cost;
        std::shared_ptr<Slot> slot;
    };

    /// Each thread may be at a dataset of its own.
    std::int64_t capacity_ = cache_share_bytes * std::min(available_cores() + 1, 6);
    std::mutex mutex_;
    std::int64_t bytes_ = 0;
    std::list<Held> by_age_;
    std::map<PageKey, std::list<Held>::iterator> places_;
};

}  // namespace

Page cached_page(const PageKey& key, std::int64_t size, const std::function<void(std::span<std::byte>)>& fill) {
    static Cache cache;
    const std::shared_ptr<Slot> slot = cache.slot_for(key, size);
    const std::scoped_lock lock(slot->filling);
    if (slot->bytes.empty()) {
        std::vector<std::byte> bytes(static_cast<std::size_t>(size));
        fill(bytes);
        slot->bytes = std::move(bytes);
    }
    return {slot, &slot->bytes};
}

}  // namespace shardwright::hdf5
