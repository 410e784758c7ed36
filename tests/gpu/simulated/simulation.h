#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>

/// A double of CUDA's runtime, which is as unhelpful as CUDA's rules allow:
/// - queued work runs only when something waits for it, and freeing memory does not wait;
/// - new memory is poisoned;
/// - the host faults on a GPU's address, and a kernel on pageable, foreign, freed or misaligned memory;
/// - after a kernel's fault, every call on that GPU fails;
/// - the current GPU belongs to a thread, and a call on a thread that has none makes a context on GPU 0.
///
/// It does not model the default stream's implicit waits, races between a kernel's threads, or time.
///
/// The environment sets the machine up: SIMULATED_GPUS (a count, 2 unless set), SIMULATED_DRIVER (as 12040, or 0 for
/// none), SIMULATED_CAPABILITY (as 75, of the last GPU), and SIMULATED_FAILURE (the name of a call that always fails).
/// Any thread may call anything here.
namespace shardwright::simulation {

void set_gpu_count(int count);

/// Queues `work`, which returns false for "not yet" and is then asked again. All work runs under one lock.
/// The null stream is the current GPU's default one.
void enqueue(cudaStream_t stream, std::function<bool()> work);

/// The GPU that a stream is of.
[[nodiscard]] int gpu_of(cudaStream_t stream);

/// The GPU that holds the range in one allocation, if any does.
[[nodiscard]] std::optional<int> gpu_of(const void* address, std::size_t bytes);

/// Where the host finds the bytes of a range. A host address is its own. Throws a Fault if the range starts in an
/// allocation and leaves it.
[[nodiscard]] std::byte* reach(const void* address, std::size_t bytes);

/// Thrown by queued work. It becomes the lasting error of the stream's GPU.
struct Fault {
    cudaError_t status;
    std::string cause;
};

/// What has happened since `reset`.
struct Record {
    std::int64_t calls = 0;  ///< Of those that can be made to fail, which is all that release nothing.
    std::int64_t waits = 0;
    std::int64_t launches = 0;
    std::set<int> launched_on = {};
    std::set<int> with_context = {};
    std::int64_t most_busy_streams = 0;
    std::int64_t most_gpu_bytes = 0;  ///< On all GPUs together.
    std::string failed_call = {};
};

[[nodiscard]] Record record();
[[nodiscard]] std::int64_t queued_work();
/// Pinned and on GPUs.
[[nodiscard]] std::int64_t live_allocations();

/// Counted from 1 since `reset`: that call fails, or that cudaStreamSynchronize returns without waiting.
void fail_call(std::int64_t number);
void lose_wait(std::int64_t number);

/// Forgets the record, the sabotage, lasting errors and the calling thread's context.
void reset();

}  // namespace shardwright::simulation
