#include "core/analysis/scan.h"

#include <fmt/format.h>

#include <mutex>

#include "core/engine/device.h"

namespace shardwright {
namespace {

struct JobState {
    std::mutex mutex;
    std::unique_ptr<Tally> tally;
    std::int64_t elements_left = 0;
    std::string unreadable;
};

/// The boxes that lie within one shard of the job's tensor and one of its twin.
std::vector<Box> cells_of(const TensorJob& job) {
    const ShardMap twin(job.twin != nullptr ? *job.twin : *job.tensor);
    std::vector<Box> cells;
    for (const Shard& shard : job.tensor->source->shards()) {
        for (ShardMap::Part& part : twin.parts_of(shard.box)) cells.push_back(std::move(part.box));
    }
    return cells;
}

void salvage(const Engine& engine, const std::string& stage, const TensorJob& job, Tally& tally) {
    std::vector<TensorJob> cells;
    for (Box& cell : cells_of(job)) cells.emplace_back(job).box = std::move(cell);
    engine.run(stage, cells, [&](const Tile& tile) { tally.take(tile); }, [](std::size_t, const std::string&) {});
}

}  // namespace

ShardMap::ShardMap(const Tensor& tensor) : shards_(tensor.source->shards()), index_(tensor.shape, shards_) {}

std::vector<ShardMap::Part> ShardMap::parts_of(const Box& box) const {
    std::vector<Part> parts;
    if (volume(box.shape) == 0) return parts;
    for (const std::size_t shard : index_.candidates(box)) {
        if (std::optional<Box> common = intersect(shards_[shard].box, box)) {
            parts.push_back({shard, std::move(*common)});
        }
    }
    return parts;
}

bool are_stored_together(const Shard& a, const Shard& b) {
    return a.file == b.file && a.rank == b.rank && a.offset == b.offset && a.length == b.length;
}

bool is_padding(const Shard& shard) {
    return shard.file->name() == "(padding)";
}

std::string place_of(const Shard& shard) {
    return shard.rank == unknown_rank ? shard.file->name() : fmt::format("rank {}, {}", shard.rank, shard.file->name());
}

Dims index_at(const Box& box, std::int64_t position) {
    Dims index = box.origin;
    for (std::size_t axis = box.axes(); axis-- > 0; position /= box.shape[axis]) {
        index[axis] += position % box.shape[axis];
    }
    return index;
}

std::string format_index(const Dims& index) {
    return fmt::format("[{}]", fmt::join(index, ", "));
}

const std::byte* consecutive(const Device& device, const Tile& tile, const Box& part, std::int64_t width) {
    const Dims strides = c_strides(tile.box.shape);
    const std::byte* first = tile.bytes.data() + offset_of(part.origin, tile.box.origin, strides) * width;
    if (is_c_order(part.shape, strides)) return first;
    std::byte* gathered = tile.scratch.take(volume(part.shape) * width).data();
    device.gather({width, part.shape, strides, c_strides(part.shape)}, first, gathered);
    return gathered;
}

void scan(const Engine& engine, const std::string& stage, std::span<const TensorJob> jobs,
          const std::function<std::unique_ptr<Tally>(std::size_t)>& make_tally) {
    std::vector<JobState> states(jobs.size());
    for (std::size_t job = 0; job < jobs.size(); ++job) {
        states[job].elements_left = volume(jobs[job].tensor->shape);
        if (states[job].elements_left == 0) make_tally(job)->finish({});
    }

    std::mutex finishing;
    const auto take = [&](const Tile& tile) {
        JobState& state = states[tile.job];
        std::unique_lock lock(state.mutex);
        if (!state.tally) state.tally = make_tally(tile.job);
        lock.unlock();
        state.tally->take(tile);
        lock.lock();
        state.elements_left -= volume(tile.box.shape);
        if (state.elements_left > 0) return;
        const std::scoped_lock alone(finishing);
        state.tally->finish({});
        state.tally.reset();
    };
    engine.run(stage, jobs, take,
               [&](std::size_t job, const std::string& message) { states[job].unreadable = message; });

    for (std::size_t job = 0; job < jobs.size(); ++job) {
        if (states[job].unreadable.empty()) continue;
        states[job].tally.reset();
        const std::unique_ptr<Tally> tally = make_tally(job);
        salvage(engine, stage, jobs[job], *tally);
        tally->finish(states[job].unreadable);
    }
}

}  // namespace shardwright
