#include "core/base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <thread>

#include "core/base/elastic_thread_pool.h"

namespace shardwright {

int available_cores() {
    cpu_set_t allowed;
    if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
    return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

void run_on_threads(int threads, const std::function<void(const std::atomic<bool>&)>& work) {
    ElasticThreadPool::run(threads, threads, [&](ElasticThreadPool& pool) { work(pool.has_failed()); });
}

void parallel_for(std::size_t count, int threads, const std::function<void(std::size_t)>& work) {
    overlapped_for(count, work, threads, threads);
}

}  // namespace shardwright
