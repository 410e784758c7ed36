#include "core/analysis/scan.h"

#include <fmt/format.h>

#include <mutex>

#include "core/checkpoint/stored_tensor.h"
#include "core/checkpoint/tile_program.h"

namespace shardwright {
namespace {

struct JobState {
    std::mutex mutex;
    std::unique_ptr<Tally> tally;
    std::int64_t elements_left = 0;
    std::string unreadable;
};

/// A source that shows only one of its shards. The engine looks at all that it is shown, for every job.
class OneShard final : public TensorSource {
public:
    OneShard(const TensorSource& whole, const Shard& shard) : whole_(whole), shard_(shard) {}

    [[nodiscard]] std::span<const Shard> shards() const override { return {&shard_, 1}; }
    [[nodiscard]] std::span<const Shard> replicas() const override { return {}; }
    [[nodiscard]] TileProgram lower(const Box& box) const override { return whole_.lower(box); }
    [[nodiscard]] AccessPattern access_pattern() const override { return whole_.access_pattern(); }

private:
    const TensorSource& whole_;
    const Shard& shard_;
};

/// `tensor` once for each of its shards.
std::vector<Tensor> by_shard(const Tensor& tensor) {
    std::vector<Tensor> parts;
    parts.reserve(tensor.source->shards().size());
    for (const Shard& shard : tensor.source->shards()) {
        auto source = std::make_shared<OneShard>(*tensor.source, shard);
        parts.push_back({{tensor.name, {}}, tensor.dtype, tensor.shape, std::move(source), {}});
    }
    return parts;
}

bool is_faulty(const Tensor& tensor) {
    const auto* stored = dynamic_cast<const StoredTensor*>(tensor.source.get());
    return stored != nullptr && !stored->fault().empty();
}

/// Streams each box that lies within one shard of the job's tensor and one of its twin, if it can be read.
void salvage(const Engine& engine, const std::string& stage, const TensorJob& job, Tally& tally) {
    // None of a faulty tensor can be read, and each of its shards may overlap all the others.
    if (is_faulty(*job.tensor) || (job.twin != nullptr && is_faulty(*job.twin))) return;
    const std::vector<Tensor> own = by_shard(*job.tensor);
    const std::vector<Tensor> twins = job.twin != nullptr ? by_shard(*job.twin) : std::vector<Tensor>();
    const std::optional<ShardLookup> twin_map =
        job.twin != nullptr ? std::optional(ShardLookup(*job.twin)) : std::nullopt;
    std::vector<TensorJob> cells;
    for (const Tensor& tensor : own) {
        const Box& box = tensor.source->shards().front().box;
        if (!twin_map) {
            cells.push_back({.tensor = &tensor, .box = box});
            continue;
        }
        for (ShardLookup::Part& part : twin_map->parts_of(box)) {
            cells.push_back({.tensor = &tensor, .twin = &twins[part.shard], .box = std::move(part.box)});
        }
    }
    engine.run(stage, cells, [&](const Tile& tile) { tally.take(tile); }, [](std::size_t, const std::string&) {});
}

}  // namespace

ShardLookup::ShardLookup(const Tensor& tensor) : shards_(tensor.source->shards()), index_(tensor.shape, shards_) {}

std::vector<ShardLookup::Part> ShardLookup::parts_of(const Box& box) const {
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

std::string format_index(const Dims& index) {
    return fmt::format("[{}]", fmt::join(index, ", "));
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
