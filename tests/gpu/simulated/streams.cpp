/// The double's streams.

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>
#include <vector>

#include "tests/gpu/simulated/machine.h"

struct CUstream_st {};

namespace shardwright::simulation {
namespace {

struct Position {
    int gpu;
    std::shared_ptr<Queue> queue = nullptr;
    std::int64_t position = 0;
};

Position end_of(const std::shared_ptr<Queue>& queue) {
    return {queue->gpu, queue, queue->end()};
}

/// Runs what comes before `goal`. False if some of it is not ready. Work after a fault is dropped.
bool advance_to(const Position& goal) {
    Machine& state = machine();
    while (goal.queue && goal.queue->done < goal.position) {
        const int before = std::exchange(state.running_on, goal.gpu);
        bool is_done = true;
        try {
            if (state.lasting_errors[goal.gpu] == cudaSuccess) is_done = goal.queue->work.front()();
        } catch (const Fault& fault) {
            std::fprintf(stderr, "simulated GPU %d: %s\n", goal.gpu, fault.cause.c_str());
            state.lasting_errors[goal.gpu] = fault.status;
        }
        state.running_on = before;
        if (!is_done) return false;
        goal.queue->work.pop_front();
        ++goal.queue->done;
    }
    return true;
}

cudaError_t query(const Position& goal) {
    const std::scoped_lock lock(machine().mutex);
    return advance_to(goal) ? machine().lasting_errors[goal.gpu] : cudaErrorNotReady;
}

/// Between tries it lets go of the lock, so that other threads can queue what the work waits for.
cudaError_t wait_for(const Position& goal) {
    cudaError_t status = cudaSuccess;
    while ((status = query(goal)) == cudaErrorNotReady) std::this_thread::sleep_for(std::chrono::microseconds(100));
    return status;
}

std::vector<std::shared_ptr<Queue>> all_queues() {
    std::vector<std::shared_ptr<Queue>> queues;
    for (const auto& [handle, queue] : machine().streams) queues.push_back(queue);
    for (const auto& [gpu, queue] : machine().default_streams) queues.push_back(queue);
    return queues;
}

}  // namespace

std::shared_ptr<Queue> queue_of(cudaStream_t stream) {
    Machine& state = machine();
    // NOLINTNEXTLINE(performance-no-int-to-ptr): CUDA's macro.
    if (stream == nullptr || stream == cudaStreamLegacy) {
        const int gpu = current_gpu();
        return state.default_streams.try_emplace(gpu, std::make_shared<Queue>(Queue{gpu})).first->second;
    }
    const auto found = state.streams.find(stream);
    if (found == state.streams.end()) throw Fault{cudaErrorInvalidResourceHandle, "there is no such stream"};
    return found->second;
}

std::shared_ptr<Queue> queue_on_current_gpu(cudaStream_t stream) {
    std::shared_ptr<Queue> queue = queue_of(stream);
    if (queue->gpu != current_gpu()) throw Fault{cudaErrorInvalidResourceHandle, "the stream is another GPU's"};
    return queue;
}

void enqueue(cudaStream_t stream, std::function<bool()> work) {
    Machine& state = machine();
    const std::scoped_lock lock(state.mutex);
    queue_of(stream)->work.push_back(std::move(work));
    const auto busy = std::ranges::count_if(state.streams, [](const auto& one) { return !one.second->work.empty(); });
    state.record.most_busy_streams = std::max(state.record.most_busy_streams, busy);
}

int gpu_of(cudaStream_t stream) {
    const std::scoped_lock lock(machine().mutex);
    return queue_of(stream)->gpu;
}

std::int64_t queued_work() {
    const std::scoped_lock lock(machine().mutex);
    std::int64_t count = 0;
    for (const auto& queue : all_queues()) count += std::ssize(queue->work);
    return count;
}

}  // namespace shardwright::simulation

using namespace shardwright::simulation;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
    return call_on_gpu(__func__, [&](int gpu) {
        if (flags != cudaStreamNonBlocking) throw Fault{cudaErrorInvalidValue, "blocking streams are not simulated"};
        *stream = new CUstream_st;
        machine().streams[*stream] = std::make_shared<Queue>(Queue{gpu});
    });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    const std::scoped_lock lock(machine().mutex);
    if (machine().streams.erase(stream) == 0) return cudaErrorInvalidResourceHandle;
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    Position goal{};
    const cudaError_t status = call(__func__, [&] {
        goal = end_of(queue_of(stream));
        if (++machine().record.waits == machine().lost_wait) goal.position = 0;
    });
    return status == cudaSuccess ? wait_for(goal) : status;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    Position goal{};
    const cudaError_t status = call(__func__, [&] { goal = end_of(queue_of(stream)); });
    return status == cudaSuccess ? query(goal) : status;
}

cudaError_t cudaDeviceSynchronize() {
    std::vector<Position> goals;
    cudaError_t status = call_on_gpu(__func__, [&](int gpu) {
        for (const auto& queue : all_queues()) {
            if (queue->gpu == gpu) goals.push_back(end_of(queue));
        }
    });
    for (const Position& goal : goals) {
        if (status == cudaSuccess) status = wait_for(goal);
    }
    return status;
}
