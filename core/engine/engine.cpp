#include "core/engine/engine.h"

#include <algorithm>
#include <mutex>
#include <optional>

#include "core/base/error.h"
#include "core/base/parallel.h"
#include "core/checkpoint/tile_program.h"
#include "core/engine/bands.h"
#include "core/engine/device.h"
#include "core/engine/stream_limit.h"

namespace shardwright {
namespace {

constexpr std::int64_t buffers_per_thread = 2 * TileReader::buffer_count + 1;
/// Small enough to stay in a core's cache between the read, the checksum and the write.
constexpr std::int64_t usual_tile_bytes = 512 * kibibyte;
constexpr std::int64_t least_tile_bytes = 4 * kibibyte;
constexpr std::int64_t least_transfer_bytes = 128 * kibibyte;

int thread_count(const EngineOptions& options) {
    if (options.memory < buffers_per_thread * least_tile_bytes) {
        throw Error(ErrorKind::usage, "--memory must be at least {}KiB",
                    buffers_per_thread * least_tile_bytes / kibibyte);
    }
    const std::int64_t wanted = options.threads > 0 ? options.threads : available_cores();
    const std::int64_t tile = options.threads > 0 ? least_tile_bytes : usual_tile_bytes;
    return static_cast<int>(std::clamp<std::int64_t>(options.memory / (buffers_per_thread * tile), 1, wanted));
}

/// The bytes of buffer that an element takes between the file and the consumer.
std::int64_t footprint_of(const Tensor& tensor, const Box& box) {
    return tensor.source->lower({box.origin, Dims(box.axes(), 1)}).footprint();
}

/// A source may look at a shard that the job does not need. If the job does need it, the reading reports the damage.
AccessPattern pattern_of(const Tensor& tensor) {
    try {
        return tensor.source->access_pattern();
    } catch (const Error&) {
        return {};
    }
}

/// How many shards lie side by side in the first row of the tensor.
std::int64_t fan_in(const Tensor& tensor) {
    return std::ranges::count_if(tensor.source->shards(), starts_in_first_row, &Shard::box);
}

/// How many shards are begun and not finished while one index of the first axis is read.
std::int64_t shards_in_first_slab(const Tensor& tensor) {
    return std::ranges::count_if(tensor.source->shards(), [](const Shard& shard) { return shard.box.origin[0] == 0; });
}

Box box_of(const TensorJob& job) {
    return job.box.value_or(Box::whole(job.tensor->shape));
}

/// Consecutive bands of one job.
struct Task {
    std::size_t job;
    std::int64_t first_band;
    std::int64_t end_band;
};

/// Ends the jobs that meet damage, and lets the others go on.
class DamageGuard {
public:
    DamageGuard(std::size_t jobs, const Engine::DamageListener& listener) : listener_(listener), is_ended_(jobs) {}

    template <typename Work>
    void attempt(std::size_t job, const Work& work) {
        try {
            if (!is_ended_[job]) work();
        } catch (const Error& error) {
            if (!listener_ || error.ends_the_run() || error.kind() == ErrorKind::usage) throw;
            const std::scoped_lock lock(mutex_);
            if (!is_ended_[job].exchange(true)) listener_(job, error.what());
        }
    }

private:
    const Engine::DamageListener& listener_;
    std::mutex mutex_;
    std::vector<std::atomic<bool>> is_ended_;
};

}  // namespace

struct Engine::Schedule {
    Bands bands{Box::whole({0}), 1};
    bool is_ordered = false;
    std::int64_t streams = 0;  ///< Compressed shards that stay open from one band to the next.
};

Engine::Engine(const EngineOptions& options, Progress& progress)
    : device_(*options.device),
      progress_(progress),
      threads_(thread_count(options)),
      max_tile_bytes_(options.memory / (buffers_per_thread * threads_)),
      on_wrong_checksum_(options.on_wrong_checksum),
      lent_ledger_(options.ledger) {}

Engine::Schedule Engine::schedule_for(const TensorJob& job) const {
    const Tensor& tensor = *job.tensor;
    const Box box = box_of(job);
    if (volume(box.shape) == 0) return {};
    return in_context(fmt::format("'{}'", tensor.name), [&] {
        const Tensor& twin = job.twin != nullptr ? *job.twin : tensor;
        const AccessPattern own = pattern_of(tensor);
        const AccessPattern other = pattern_of(twin);
        const AccessPattern pattern{own.wants_large_tiles || other.wants_large_tiles,
                                    own.is_sequential || other.is_sequential};
        const std::int64_t wanted =
            std::max({usual_tile_bytes, device_.least_worthwhile_tile(),
                      std::max({job.fan_out, fan_in(tensor), fan_in(twin)}) * least_transfer_bytes});
        const std::int64_t bytes = pattern.wants_large_tiles ? max_tile_bytes_ : std::min(wanted, max_tile_bytes_);
        const Bands bands(box, bytes / std::max(footprint_of(tensor, box), footprint_of(twin, box)));
        return Schedule{bands, job.is_ordered || pattern.is_sequential,
                        pattern.is_sequential && bands.count() > 1
                            ? std::max(shards_in_first_slab(tensor), shards_in_first_slab(twin))
                            : 0};
    });
}

void Engine::run(const std::string& stage, std::span<const TensorJob> jobs,
                 const std::function<void(const Tile&)>& consume, const DamageListener& on_damage) const {
    std::int64_t total = 0;
    for (const TensorJob& job : jobs) total += volume(box_of(job).shape) * width_of(job.tensor->dtype);
    progress_.begin(stage, total);

    DamageGuard guard(jobs.size(), on_damage);
    std::vector<Schedule> schedules(jobs.size());
    parallel_for(jobs.size(), threads_, [&](std::size_t i) {
        progress_.throw_if_cancelled();
        guard.attempt(i, [&] { schedules[i] = schedule_for(jobs[i]); });
    });

    std::mutex mutex;
    Task latest{0, 0, 0};
    const auto next_task = [&]() -> std::optional<Task> {
        const std::scoped_lock lock(mutex);
        while (latest.job < jobs.size() && latest.end_band == schedules[latest.job].bands.count()) {
            latest = {latest.job + 1, 0, 0};
        }
        if (latest.job == jobs.size()) return std::nullopt;
        const Schedule& schedule = schedules[latest.job];
        latest.first_band = latest.end_band;
        latest.end_band = schedule.is_ordered ? schedule.bands.count() : latest.first_band + 1;
        return latest;
    };

    ChecksumLedger own_ledger(on_wrong_checksum_);
    ChecksumLedger& ledger = lent_ledger_ != nullptr ? *lent_ledger_ : own_ledger;
    StreamLimit stream_limit;
    run_on_threads(threads_, [&](const std::atomic<bool>& has_failed) {
        TileReader reader(device_, &ledger);
        TileReader second_reader(device_, &ledger);
        Scratch scratch(device_);
        while (const std::optional<Task> task = next_task()) {
            const StreamLimit::Share streams(stream_limit, schedules[task->job].streams);
            for (std::int64_t band = task->first_band; band < task->end_band; ++band) {
                if (has_failed) return;
                progress_.throw_if_cancelled();
                guard.attempt(task->job, [&] {
                    Box box = schedules[task->job].bands[band];
                    const auto bytes = reader.read(*jobs[task->job].tensor, box);
                    consume({task->job, std::move(box), bytes, reader.overflows(), scratch, second_reader});
                    progress_.advance(std::ssize(bytes));
                });
            }
        }
    });
    own_ledger.settle(threads_, progress_);
}

}  // namespace shardwright
