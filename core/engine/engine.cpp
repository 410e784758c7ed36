#include "core/engine/engine.h"

#include <algorithm>
#include <mutex>
#include <optional>

#include "core/base/elastic_thread_pool.h"
#include "core/base/error.h"
#include "core/base/parallel.h"
#include "core/engine/device.h"
#include "core/engine/job_schedule.h"
#include "core/engine/stream_limit.h"
#include "core/storage/read_ahead.h"

namespace shardwright {
namespace {

/// Two readers, the consumer's scratch, and what is read ahead.
constexpr std::int64_t buffers_per_thread = 2 * TileReader::buffer_count + 2;
constexpr std::int64_t least_tile_bytes = 4 * kibibyte;

int thread_count(const EngineOptions& options) {
    if (options.memory < buffers_per_thread * least_tile_bytes) {
        throw Error(ErrorKind::usage, "--memory must be at least {}KiB",
                    buffers_per_thread * least_tile_bytes / kibibyte);
    }
    const std::int64_t wanted = options.threads > 0 ? options.threads : available_cores();
    const std::int64_t tile = options.threads > 0 ? least_tile_bytes : usual_tile_bytes;
    return static_cast<int>(std::clamp<std::int64_t>(options.memory / (buffers_per_thread * tile), 1, wanted));
}

/// Ends the jobs that meet damage, and lets the others go on.
class DamageGuard {
public:
    DamageGuard(std::size_t jobs, const Engine::DamageListener& listener) : listener_(listener), is_ended_(jobs) {}

    [[nodiscard]] bool has_ended(std::size_t job) const { return is_ended_[job]; }

    template <typename Work>
    void attempt(std::size_t job, const Work& work) {
        try {
            if (!has_ended(job)) work();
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

/// Consecutive bands of one large job, or consecutive small jobs.
struct Task {
    std::size_t job = 0;
    std::size_t end_job = 0;
    std::int64_t first_band = 0;
    std::int64_t end_band = 0;
};

}  // namespace

/// One call of `run`.
class Engine::Run {
public:
    Run(const Engine& engine, std::span<const TensorJob> jobs, const std::function<void(const Tile&)>& consume,
        const Engine::DamageListener& on_damage, ChecksumLedger& ledger)
        : engine_(engine),
          ahead_bytes_(std::min(usual_tile_bytes, engine.max_tile_bytes_)),
          jobs_(jobs),
          consume_(consume),
          ledger_(ledger),
          guard_(jobs.size(), on_damage),
          plans_(jobs.size()) {}

    /// Returns how many threads it came to use.
    int stream() {
        const int most_threads = engine_.may_add_threads_ ? most_calls_in_flight() : engine_.threads();
        overlapped_for(jobs_.size(), [&](std::size_t job) { plan(job); }, engine_.threads(), most_threads);
        std::int64_t largest_tile = ahead_bytes_;
        std::int64_t small_bytes = 0;
        for (const JobPlan& planned : plans_) {
            small_bytes += planned.small_bytes;
            if (planned.schedule) largest_tile = std::max(largest_tile, planned.schedule->tile_bytes);
        }
        batch_bytes_ = std::min(ahead_bytes_, small_bytes / engine_.threads());
        // More threads share the memory that the first ones would have had for tiles of the largest size.
        const std::int64_t affordable = engine_.threads() * engine_.max_tile_bytes_ / largest_tile;
        return ElasticThreadPool::run(engine_.threads(),
                                      static_cast<int>(std::min<std::int64_t>(most_threads, affordable)),
                                      [&](ElasticThreadPool& pool) { work(pool); });
    }

private:
    /// A small job has no schedule until it is read, since making one reads headers that its batch will bring anyway.
    struct JobPlan {
        std::unique_ptr<Schedule> schedule;
        std::int64_t small_bytes = 0;
    };

    struct Worker {
        ElasticThreadPool& pool;
        ElasticThreadPool::Watch watch;
        TileReader reader;
        TileReader second_reader;
        Scratch scratch;
    };

    void plan(std::size_t job) {
        engine_.progress().throw_if_cancelled();
        guard_.attempt(job, [&] {
            std::vector<SmallShards> small_shards = small_shards_of(jobs_[job]);
            const std::int64_t bytes = volume(box_of(jobs_[job]).shape) * width_of(jobs_[job].tensor->dtype);
            std::int64_t stored = 0;
            for (const SmallShards& side : small_shards) stored += side.stored_bytes();
            if (bytes <= least_transfer_bytes && stored > 0 && std::max(bytes, stored) <= ahead_bytes_) {
                plans_[job].small_bytes = std::max(bytes, stored);
                return;
            }
            plans_[job].schedule = std::make_unique<Schedule>(engine_.schedule_for(jobs_[job]));
            plans_[job].schedule->small_shards = std::move(small_shards);
        });
    }

    std::optional<Task> next_task() {
        const std::scoped_lock lock(mutex_);
        for (; next_job_ < jobs_.size() && plans_[next_job_].schedule; ++next_job_, next_band_ = 0) {
            const Schedule& schedule = *plans_[next_job_].schedule;
            if (next_band_ == schedule.bands.count() || guard_.has_ended(next_job_)) continue;
            const std::int64_t first = next_band_;
            next_band_ = schedule.is_ordered ? schedule.bands.count() : first + 1;
            return Task{next_job_, next_job_ + 1, first, next_band_};
        }
        if (next_job_ == jobs_.size()) return std::nullopt;
        const std::size_t first = next_job_++;
        for (std::int64_t bytes = plans_[first].small_bytes; next_job_ < jobs_.size(); ++next_job_) {
            bytes += plans_[next_job_].small_bytes;
            if (plans_[next_job_].schedule || bytes > batch_bytes_) break;
        }
        return Task{first, next_job_};
    }

    void work(ElasticThreadPool& pool) {
        const Device& device = engine_.device();
        Worker worker{pool, ElasticThreadPool::Watch(pool), TileReader(device, &ledger_), TileReader(device, &ledger_),
                      Scratch(device)};
        while (const std::optional<Task> task = pool.has_failed() ? std::nullopt : next_task()) {
            if (const auto& schedule = plans_[task->job].schedule) {
                stream_bands(worker, task->job, *schedule, task->first_band, task->end_band);
            } else {
                stream_batch(worker, *task);
            }
        }
    }

    void stream_batch(Worker& worker, const Task& task) {
        std::vector<ByteRange> ranges;
        for (std::size_t job = task.job; job < task.end_job; ++job) {
            guard_.attempt(job, [&] {
                for (const SmallShards& side : small_shards_of(jobs_[job])) {
                    side.list_within(box_of(jobs_[job]), ranges);
                }
            });
        }
        worker.watch.start();
        const ReadAhead ahead(std::move(ranges), ahead_bytes_);
        worker.watch.stop();
        for (std::size_t job = task.job; job < task.end_job; ++job) {
            Schedule schedule;
            guard_.attempt(job, [&] { schedule = engine_.schedule_for(jobs_[job]); });
            stream_bands(worker, job, schedule, 0, schedule.bands.count());
        }
    }

    void stream_bands(Worker& worker, std::size_t job, const Schedule& schedule, std::int64_t first, std::int64_t end) {
        const StreamLimit::Share streams(stream_limit_, schedule.streams);
        for (std::int64_t band = first; band < end && !worker.pool.has_failed() && !guard_.has_ended(job); ++band) {
            engine_.progress().throw_if_cancelled();
            guard_.attempt(job, [&] { stream_tile(worker, job, schedule, schedule.bands[band]); });
        }
    }

    /// Only reading is watched, since more threads would not help a slow writer. With a twin, the consumer reads too.
    void stream_tile(Worker& worker, std::size_t job, const Schedule& schedule, Box box) {
        std::vector<ByteRange> ranges;
        for (const SmallShards& side : schedule.small_shards) side.list_within(box, ranges);
        worker.watch.start();
        const ReadAhead ahead(std::move(ranges), std::max(ahead_bytes_, schedule.tile_bytes));
        const auto bytes = worker.reader.read(*jobs_[job].tensor, box);
        if (jobs_[job].twin == nullptr) worker.watch.stop();
        consume_({job, std::move(box), bytes, worker.reader.overflows(), worker.scratch, worker.second_reader});
        if (jobs_[job].twin != nullptr) worker.watch.stop();
        engine_.progress().advance(std::ssize(bytes));
    }

    const Engine& engine_;
    std::int64_t ahead_bytes_;
    std::int64_t batch_bytes_ = 0;
    std::span<const TensorJob> jobs_;
    const std::function<void(const Tile&)>& consume_;
    ChecksumLedger& ledger_;
    DamageGuard guard_;
    StreamLimit stream_limit_;
    std::vector<JobPlan> plans_;

    std::mutex mutex_;
    std::size_t next_job_ = 0;
    std::int64_t next_band_ = 0;
};

Engine::Engine(const EngineOptions& options, Progress& progress)
    : may_add_threads_(options.threads == 0),
      device_(*options.device),
      progress_(progress),
      threads_(thread_count(options)),
      max_tile_bytes_(options.memory / (buffers_per_thread * threads_)),
      on_wrong_checksum_(options.on_wrong_checksum),
      lent_ledger_(options.ledger) {}

void Engine::run(const std::string& stage, std::span<const TensorJob> jobs,
                 const std::function<void(const Tile&)>& consume, const DamageListener& on_damage) const {
    std::int64_t total = 0;
    for (const TensorJob& job : jobs) total += volume(box_of(job).shape) * width_of(job.tensor->dtype);
    progress_.begin(stage, total);

    ChecksumLedger own_ledger(on_wrong_checksum_);
    const int threads =
        Run(*this, jobs, consume, on_damage, lent_ledger_ != nullptr ? *lent_ledger_ : own_ledger).stream();
    own_ledger.settle(threads, progress_);
}

}  // namespace shardwright
