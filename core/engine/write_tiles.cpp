#include "core/engine/write_tiles.h"

#include <algorithm>
#include <atomic>

#include "core/engine/device.h"
#include "core/storage/crc32.h"
#include "core/tensor/box_index.h"

namespace shardwright {
namespace {

/// The elements of `part` in C order: in place if they are consecutive in the tile, otherwise gathered.
std::span<const std::byte> part_of(const Tile& tile, const Box& part, std::int64_t width, const Device& device) {
    const Dims strides = c_strides(tile.box.shape);
    const std::byte* first = tile.bytes.data() + offset_of(part.origin, tile.box.origin, strides) * width;
    const std::int64_t length = volume(part.shape) * width;
    if (is_c_order(part.shape, strides)) return {first, static_cast<std::size_t>(length)};
    const std::span<std::byte> gathered = tile.scratch.take(length);
    device.gather({width, part.shape, strides, c_strides(part.shape)}, first, gathered.data());
    return gathered;
}

}  // namespace

Receipts write_tiles(const Engine& engine, const Checkpoint& checkpoint, const Plan& plan, const OutputFiles& files) {
    Receipts receipts{{}, std::vector<std::int64_t>(plan.tensors.size())};
    std::vector<TensorJob> jobs;
    std::vector<BoxIndex> targets;
    for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
        const std::vector<PlannedShard>& shards = plan.tensors[i];
        receipts.crcs.emplace_back(shards.size());
        if (shards.empty()) continue;
        const auto side_by_side = std::ranges::count_if(shards, starts_in_first_row, &PlannedShard::box);
        jobs.push_back({.tensor = &checkpoint.tensors[i], .fan_out = side_by_side});
        targets.emplace_back(checkpoint.tensors[i].shape, shards);
    }

    engine.run("Writing", jobs, [&](const Tile& tile) {
        const auto tensor = static_cast<std::size_t>(jobs[tile.job].tensor - checkpoint.tensors.data());
        const std::int64_t width = width_of(checkpoint.tensors[tensor].dtype);
        std::atomic_ref(receipts.overflows[tensor]) += tile.overflows;
        for (const std::size_t index : targets[tile.job].candidates(tile.box)) {
            const PlannedShard& shard = plan.tensors[tensor][index];
            const std::optional<Box> part = intersect(tile.box, shard.box);
            if (!part) continue;
            const auto bytes = part_of(tile, *part, width, engine.device());
            const std::int64_t begin = offset_of(part->origin, shard.box.origin, c_strides(shard.box.shape)) * width;
            if (plan.needs_checksums) {
                const std::int64_t bytes_after = volume(shard.box.shape) * width - begin - std::ssize(bytes);
                std::atomic_ref(receipts.crcs[tensor][index]) ^= crc_share(crc_of(bytes), bytes_after);
            }
            files[shard.file].write(shard.offset + begin, bytes);
        }
    });
    return receipts;
}

}  // namespace shardwright
