#include "core/base/elastic_thread_pool.h"

#include <sys/resource.h>

#include <algorithm>
#include <ctime>
#include <system_error>

namespace shardwright {
namespace {

using namespace std::chrono_literals;

/// Longer than a tile takes from the page cache, and shorter than a round trip to a file server under load.
constexpr auto slow_step = 400us;
constexpr auto suspicion = 100ms;

thread_local bool is_step_excused = false;

std::chrono::nanoseconds busy_time() {
    timespec time{};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

long sleep_count() {
    rusage usage{};
    ::getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

}  // namespace

int most_calls_in_flight() {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    return static_cast<int>(std::clamp<rlim_t>(limit.rlim_cur / 8, 1, 32));
}

int ElasticThreadPool::run(int threads, int most_threads, const Work& work) {
    ElasticThreadPool pool(work, std::max(threads, most_threads));
    for (int i = 1; i < threads; ++i) pool.add_thread();
    pool.take_part();
    pool.join_all();
    if (pool.first_failure_) std::rethrow_exception(pool.first_failure_);
    return pool.threads_;
}

void ElasticThreadPool::add_thread() {
    const std::scoped_lock lock(mutex_);
    if (threads_ >= most_threads_) return;
    try {
        helpers_.emplace_back([this] { take_part(); });
        ++threads_;
    } catch (const std::system_error&) {
        return;  // A login node limits threads. Those that exist do the work.
    }
}

void ElasticThreadPool::take_part() {
    try {
        work_(*this);
    } catch (...) {
        if (!has_failed_.exchange(true)) first_failure_ = std::current_exception();
    }
}

/// A helper may add another while it is being waited for.
void ElasticThreadPool::join_all() {
    for (std::unique_lock lock(mutex_); !helpers_.empty(); lock.lock()) {
        std::thread helper = std::move(helpers_.back());
        helpers_.pop_back();
        lock.unlock();
        helper.join();
    }
}

void ElasticThreadPool::Watch::excuse_step() {
    is_step_excused = true;
}

void ElasticThreadPool::Watch::start() {
    is_step_excused = false;
    started_ = Clock::now();
    if (started_ >= suspicious_until_) return;
    busy_before_ = busy_time();
    sleeps_before_ = sleep_count();
}

void ElasticThreadPool::Watch::stop() {
    const Clock::time_point now = Clock::now();
    if (is_step_excused || now - started_ < slow_step || pool_.threads_ >= pool_.most_threads_) return;
    const bool has_waited = started_ < suspicious_until_ && sleep_count() > sleeps_before_ &&
                            2 * (busy_time() - busy_before_) < now - started_;
    suspicious_until_ = now + suspicion;
    waits_in_a_row_ = has_waited ? waits_in_a_row_ + 1 : 0;
    if (waits_in_a_row_ >= 2) pool_.add_thread();
}

void overlapped_for(std::size_t count, const std::function<void(std::size_t)>& work, int threads, int most_threads) {
    const auto useful = [&](int wanted) { return static_cast<int>(std::min(count, static_cast<std::size_t>(wanted))); };
    std::atomic<std::size_t> next = 0;
    ElasticThreadPool::run(useful(threads), useful(most_threads), [&](ElasticThreadPool& pool) {
        ElasticThreadPool::Watch watch(pool);
        for (std::size_t i = next++; i < count && !pool.has_failed(); i = next++) {
            watch.start();
            work(i);
            watch.stop();
        }
    });
}

}  // namespace shardwright
