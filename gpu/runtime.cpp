#include "gpu/runtime.h"

#include <algorithm>

#include "core/base/units.h"
#include "gpu/driver.h"

namespace shardwright::gpu {
namespace {

const char* remedy_for(cudaError_t status) {
    switch (status) {
        case cudaErrorMemoryAllocation: return "Free some memory, choose another GPU, or use --device cpu.";
        case cudaErrorDevicesUnavailable: return "Another process has the GPU to itself: choose another.";
        case cudaErrorNoKernelImageForDevice:
        case cudaErrorUnsupportedPtxVersion: return "Update the driver, or build the module for this GPU.";
        default: return "--device cpu gives the same results.";
    }
}

/// A deleter, which may run on any thread. With no context there, the runtime would make one on GPU 0.
template <typename Handle>
auto released_on(int gpu, cudaError_t (*release)(Handle)) {
    return [gpu, release](Handle handle) noexcept {
        try {
            const OnGpu current(gpu);
            release(handle);
        } catch (const std::exception&) {
            return;  // The context is gone, and with it what it held.
        }
    };
}

template <typename Allocate>
Device::Buffer allocate_with(int gpu, std::int64_t bytes, const char* call, const Allocate& allocate,
                             cudaError_t (*release)(void*)) {
    const OnGpu current(gpu);
    void* memory = nullptr;
    const cudaError_t status = allocate(&memory, static_cast<std::size_t>(std::max<std::int64_t>(bytes, 1)));
    if (status != cudaSuccess) {
        check(status, fmt::format("{} of {} for GPU {}", call, format_bytes(bytes), gpu).c_str());
    }
    return {static_cast<std::byte*>(memory), released_on(gpu, release)};
}

}  // namespace

void check(cudaError_t status, const char* call) {
    if (status == cudaSuccess) return;
    throw Error(ErrorKind::device, "{} failed: {} ({}). {}", call, cudaGetErrorString(status), cudaGetErrorName(status),
                remedy_for(status));
}

OnGpu::OnGpu(int gpu) : previous_(current_context()) {
    const cudaError_t status = cudaSetDevice(gpu);
    if (status == cudaSuccess) return;
    restore_context(previous_);
    check(status, fmt::format("cudaSetDevice({})", gpu).c_str());
}

OnGpu::~OnGpu() {
    restore_context(previous_);
}

Stream::Stream(int gpu) {
    const OnGpu current(gpu);
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    stream_ = {stream, released_on(gpu, cudaStreamDestroy)};
}

void Stream::synchronize() const {
    check(cudaStreamSynchronize(get()), "cudaStreamSynchronize");
}

Device::Buffer allocate_pinned(int gpu, std::int64_t bytes) {
    const auto allocate = [](void** memory, std::size_t size) {
        return cudaHostAlloc(memory, size, cudaHostAllocPortable | cudaHostAllocMapped);
    };
    return allocate_with(gpu, bytes, "cudaHostAlloc", allocate, cudaFreeHost);
}

Device::Buffer allocate_on_gpu(int gpu, std::int64_t bytes) {
    return allocate_with(gpu, bytes, "cudaMalloc", cudaMalloc, cudaFree);
}

}  // namespace shardwright::gpu
