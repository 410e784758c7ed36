#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

#include "core/base/error.h"
#include "core/engine/device.h"

/// Checked calls of CUDA's runtime, and owners for what they make. Releasing reports no failure: it fails only after
/// an error that was reported already, or when the process is ending.
namespace shardwright::gpu {

/// Throws an Error that names `call`, the cause and the remedy.
void check(cudaError_t status, const char* call);

/// Makes a GPU the calling thread's current one for a while. It restores the context and not the ordinal, since
/// cudaSetDevice(0) on a thread that had none would take hundreds of megabytes of a GPU that is another rank's.
class OnGpu {
public:
    explicit OnGpu(int gpu);
    OnGpu(const OnGpu&) = delete;
    OnGpu& operator=(const OnGpu&) = delete;
    ~OnGpu();

private:
    void* previous_;
};

/// It does not wait for the default stream, nor that for it.
class Stream {
public:
    explicit Stream(int gpu);

    [[nodiscard]] cudaStream_t get() const { return stream_.get(); }
    void synchronize() const;

private:
    std::shared_ptr<std::remove_pointer_t<cudaStream_t>> stream_;
};

/// Every GPU can reach it, at the host's address. `gpu` only lends its context.
[[nodiscard]] Device::Buffer allocate_pinned(int gpu, std::int64_t bytes);

/// Aligned to 256 bytes.
[[nodiscard]] Device::Buffer allocate_on_gpu(int gpu, std::int64_t bytes);

}  // namespace shardwright::gpu
