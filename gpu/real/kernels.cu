/// The one file that nvcc compiles: a kernel for each body.

#include "gpu/kernels/arithmetic.h"
#include "gpu/kernels/gather.h"
#include "gpu/kernels/reductions.h"

namespace shardwright::gpu {

constexpr int block_size = 256;

template <typename Kernel>
__global__ void __launch_bounds__(block_size) on_each_thread(const Kernel kernel, const std::int64_t threads) {
    const std::int64_t thread = std::int64_t{blockIdx.x} * block_size + threadIdx.x;
    if (thread < threads) run(kernel, thread, threads);
}

template <typename Kernel>
cudaError_t launch(const Kernel& kernel, std::int64_t threads, cudaStream_t stream) {
    // Unlike <<<>>> with cudaGetLastError, this cannot report an earlier call's failure as its own.
    void* arguments[] = {const_cast<Kernel*>(&kernel), &threads};
    const auto blocks = static_cast<unsigned>((threads + block_size - 1) / block_size);
    return cudaLaunchKernel(on_each_thread<Kernel>, dim3(blocks), dim3(block_size), arguments, 0, stream);
}

#define SHARDWRIGHT_INSTANTIATE(Kernel) template cudaError_t launch(const Kernel&, std::int64_t, cudaStream_t)
SHARDWRIGHT_FOR_EACH_KERNEL(SHARDWRIGHT_INSTANTIATE);

}  // namespace shardwright::gpu
