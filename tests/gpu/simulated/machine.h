#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "tests/gpu/simulated/simulation.h"

/// The state behind the double's calls.
namespace shardwright::simulation {

inline constexpr int no_gpu = -1;

struct Allocation {
    int gpu;  ///< `no_gpu` for pinned memory.
    std::size_t bytes;
    std::byte* content;
};

struct Queue {
    int gpu = no_gpu;
    std::deque<std::function<bool()>> work = {};
    std::int64_t done = 0;

    [[nodiscard]] std::int64_t end() const { return done + std::ssize(work); }
};

struct Machine {
    std::recursive_mutex mutex;
    int gpus = 0;
    std::map<const std::byte*, Allocation> allocations;
    std::int64_t gpu_bytes = 0;
    std::map<cudaStream_t, std::shared_ptr<Queue>> streams;
    std::map<int, std::shared_ptr<Queue>> default_streams;
    std::map<int, cudaError_t> lasting_errors;
    Record record;
    std::int64_t failing_call = 0;
    std::int64_t lost_wait = 0;
    /// Whose work is running.
    int running_on = no_gpu;
};

[[nodiscard]] Machine& machine();

[[nodiscard]] int number_in_environment(const char* name, int otherwise);

/// The calling thread's context: a GPU, or `no_gpu`.
[[nodiscard]] int& context();
/// Makes a context on GPU 0 if the thread has none.
[[nodiscard]] int current_gpu();

/// Runs the body of a call under the lock, unless the call is to fail. A Fault becomes its status.
cudaError_t call(const char* name, const std::function<void()>& body);
/// Likewise for a call that needs a context, and so fails after a kernel's fault.
cudaError_t call_on_gpu(const char* name, const std::function<void(int gpu)>& body);

/// The allocation in which `address` lies, and its start. Null if there is none.
[[nodiscard]] const std::pair<const std::byte* const, Allocation>* allocation_at(const void* address);

/// Throws a Fault if there is no such stream, or if it is not of the current GPU.
[[nodiscard]] std::shared_ptr<Queue> queue_on_current_gpu(cudaStream_t stream);
[[nodiscard]] std::shared_ptr<Queue> queue_of(cudaStream_t stream);

}  // namespace shardwright::simulation
