#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

namespace shardwright {

/// Shared between a job and whoever watches it: the job counts bytes, the watcher polls and may cancel.
/// Every member may be called from any thread.
class Progress {
public:
    struct Snapshot {
        std::string stage;
        std::int64_t done = 0;
        std::int64_t total = 0;  ///< 0 if the stage cannot be measured.
        double seconds = 0;      ///< Since the stage began.

        [[nodiscard]] double fraction() const;
        /// "10.2 GB of 16.1 GB · 1.9 GB/s · 3.1 s left"
        [[nodiscard]] std::string describe() const;
    };

    /// While it lives, the job counts as cancelled once `limit` has passed. These do not nest.
    class TimeLimit {
    public:
        TimeLimit(Progress& progress, std::optional<std::chrono::milliseconds> limit);
        TimeLimit(const TimeLimit&) = delete;
        TimeLimit& operator=(const TimeLimit&) = delete;
        ~TimeLimit() { progress_.deadline_ = never; }

    private:
        Progress& progress_;
    };

    void begin(std::string stage, std::int64_t total_bytes = 0);
    void advance(std::int64_t bytes) { done_.fetch_add(bytes, std::memory_order_relaxed); }
    [[nodiscard]] Snapshot snapshot() const;

    /// Safe in a signal handler.
    void cancel() { is_cancelled_ = true; }
    void throw_if_cancelled() const;

private:
    static constexpr auto never = std::chrono::steady_clock::time_point::max();

    mutable std::mutex mutex_;
    std::string stage_;
    std::int64_t total_ = 0;
    std::chrono::steady_clock::time_point started_;
    std::atomic<std::int64_t> done_ = 0;
    std::atomic<bool> is_cancelled_ = false;
    std::atomic<std::chrono::steady_clock::time_point> deadline_ = never;
};

}  // namespace shardwright
