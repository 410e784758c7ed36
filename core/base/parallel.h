#pragma once

#include <atomic>
#include <cstddef>
#include <functional>

namespace shardwright {

/// The number of cores that this process may run on.
[[nodiscard]] int available_cores();

/// Runs `work` on `threads` threads, the caller's among them, and waits for all. When one throws, `has_failed` turns
/// true for the others, and the first exception is rethrown.
void run_on_threads(int threads, const std::function<void(const std::atomic<bool>& has_failed)>& work);

/// Calls `work(i)` for every i in [0, count), on at most `threads` threads.
void parallel_for(std::size_t count, int threads, const std::function<void(std::size_t)>& work);

}  // namespace shardwright
