#include "core/base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <exception>
#include <thread>
#include <vector>

namespace shardwright {

int available_cores() {
    cpu_set_t allowed;
    if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
    return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

void run_on_threads(int threads, const std::function<void(const std::atomic<bool>&)>& work) {
    std::atomic<bool> has_failed = false;
    std::exception_ptr first_failure;
    const auto guarded = [&] {
        try {
            work(has_failed);
        } catch (...) {
            if (!has_failed.exchange(true)) first_failure = std::current_exception();
        }
    };
    {
        std::vector<std::jthread> helpers;
        for (int i = 1; i < threads; ++i) helpers.emplace_back(guarded);
        guarded();
    }
    if (first_failure) std::rethrow_exception(first_failure);
}

void parallel_for(std::size_t count, int threads, const std::function<void(std::size_t)>& work) {
    std::atomic<std::size_t> next = 0;
    const auto useful_threads = static_cast<int>(std::min(count, static_cast<std::size_t>(threads)));
    run_on_threads(useful_threads, [&](const std::atomic<bool>& has_failed) {
        for (std::size_t i = next++; i < count && !has_failed; i = next++) work(i);
    });
}

}  // namespace shardwright
