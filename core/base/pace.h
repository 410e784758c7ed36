#pragma once

#include <algorithm>
#include <chrono>

namespace shardwright {

/// Lets a job tell of its partial results a few times a second, and less often where that would slow it.
class Pace {
public:
    template <typename Tell>
    void offer(const Tell& tell) {
        const auto start = std::chrono::steady_clock::now();
        if (start < next_) return;
        tell();
        const auto end = std::chrono::steady_clock::now();
        next_ = end + std::max<std::chrono::steady_clock::duration>(least_pause, 10 * (end - start));
    }

private:
    static constexpr std::chrono::milliseconds least_pause{200};

    std::chrono::steady_clock::time_point next_;
};

}  // namespace shardwright
