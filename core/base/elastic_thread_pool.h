#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace shardwright {

/// How many calls to slow storage are worth having under way at once. Each may hold a descriptor.
[[nodiscard]] int most_calls_in_flight();

/// Threads that all run the same work, and that get company while they spend their time waiting.
///
/// A thread for each core is best on fast storage. On a network file system every call takes milliseconds, and only
/// many of them at once fill the link. Which it is shows only in use, and may differ from file to file.
class ElasticThreadPool {
public:
    using Work = std::function<void(ElasticThreadPool&)>;

    /// Runs `work` on `threads` threads, the caller's among them, and on up to `most_threads` if a Watch calls for
    /// them. Waits for all, rethrows the first exception, and returns how many there were.
    static int run(int threads, int most_threads, const Work& work);

    /// Turns true when any thread has thrown.
    [[nodiscard]] const std::atomic<bool>& has_failed() const { return has_failed_; }

    /// Belongs to one thread, and adds another to the pool whenever its calls keep putting it to sleep. Being pushed
    /// off a busy core does not count.
    class Watch {
    public:
        explicit Watch(ElasticThreadPool& pool) : pool_(pool) {}

        void start();
        void stop();

        /// Says that more threads would not shorten the step that the calling thread is in.
        static void excuse_step();

    private:
        using Clock = std::chrono::steady_clock;

        ElasticThreadPool& pool_;
        Clock::time_point started_;
        /// Asking the system what a thread did costs two calls, so it is done only for a while after a slow step.
        Clock::time_point suspicious_until_;
        std::chrono::nanoseconds busy_before_{};
        long sleeps_before_ = 0;
        int waits_in_a_row_ = 0;
    };

private:
    ElasticThreadPool(const Work& work, int most_threads) : work_(work), most_threads_(most_threads) {}

    void add_thread();
    void take_part();
    void join_all();

    const Work& work_;
    int most_threads_;
    std::atomic<int> threads_ = 1;
    std::atomic<bool> has_failed_ = false;
    std::exception_ptr first_failure_;
    std::mutex mutex_;
    std::vector<std::thread> helpers_;
};

/// Calls `work(i)` for every i in [0, count), where each makes a few calls to storage. It starts with `threads`, and
/// goes up to `most_threads` if the calls are slow.
void overlapped_for(std::size_t count, const std::function<void(std::size_t)>& work, int threads = 1,
                    int most_threads = most_calls_in_flight());

}  // namespace shardwright
