#include "core/engine/small_shards.h"

#include <algorithm>
#include <ranges>

#include "core/base/units.h"

namespace shardwright {
namespace {

/// torch puts about 1.6 kB around each chunk.
constexpr std::int64_t most_framing_bytes = 2 * kibibyte;

bool contains(const Box& outer, const Box& inner) {
    for (std::size_t axis = 0; axis < outer.axes(); ++axis) {
        if (inner.origin[axis] < outer.origin[axis] || inner.end(axis) > outer.end(axis)) return false;
    }
    return true;
}

}  // namespace

SmallShards::SmallShards(const Tensor& tensor, const Box& box) {
    // A narrow tensor may be a cast of float32. A range that is longer still holds more than this shard, as a view's.
    const std::int64_t width = std::max<std::int64_t>(width_of(tensor.dtype), 4);
    for (const Shard& shard : tensor.source->shards()) {
        if (shard.length <= 0 || shard.length > least_transfer_bytes || !contains(box, shard.box)) continue;
        const std::int64_t count = volume(shard.box.shape);
        const bool holds_little_else = (shard.length - most_framing_bytes) / width <= count;
        if (count > 0 && holds_little_else && shard.file && !shard.file->is_sequential()) shards_.push_back(&shard);
    }
    index_ = BoxIndex(tensor.shape,
                      std::views::transform(shards_, [](const Shard* shard) -> const Shard& { return *shard; }));
}

std::int64_t SmallShards::stored_bytes() const {
    std::int64_t bytes = 0;
    for (const Shard* shard : shards_) bytes += shard->length;
    return bytes;
}

void SmallShards::list_within(const Box& region, std::vector<ByteRange>& ranges) const {
    for (const std::size_t i : index_.candidates(region)) {
        const Shard& shard = *shards_[i];
        if (contains(region, shard.box)) ranges.push_back({shard.file, shard.offset, shard.length});
    }
}

}  // namespace shardwright
