#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace shardwright {

/// Limits how many compressed shards all threads together are in the middle of. Each keeps a decoder of megabytes, and
/// more of them than fit in memory would have to go through a file.
class StreamLimit {
public:
    /// Waits until `streams` more are allowed, or until no others are open. They count for as long as it exists.
    class Share {
    public:
        Share(StreamLimit& limit, std::int64_t streams) : limit_(limit), streams_(std::min(streams, most)) {
            std::unique_lock lock(limit_.mutex_);
            limit_.has_room_.wait(lock, [&] { return limit_.open_ + streams_ <= most; });
            limit_.open_ += streams_;
        }
        Share(const Share&) = delete;
        Share& operator=(const Share&) = delete;
        ~Share() {
            if (streams_ == 0) return;
            const std::scoped_lock lock(limit_.mutex_);
            limit_.open_ -= streams_;
            limit_.has_room_.notify_all();
        }

    private:
        StreamLimit& limit_;
        std::int64_t streams_;
    };

    static constexpr std::int64_t most = 32;

private:
    std::mutex mutex_;
    std::condition_variable has_room_;
    std::int64_t open_ = 0;
};

}  // namespace shardwright
