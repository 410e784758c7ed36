/// Runs the real kernel bodies on the host, one thread after another.

#include <bit>

#include "gpu/kernels/arithmetic.h"
#include "gpu/kernels/gather.h"
#include "gpu/kernels/reductions.h"
#include "tests/gpu/simulated/machine.h"

namespace shardwright::gpu {

using namespace simulation;

void* simulated_access(const void* address, std::size_t bytes, std::size_t alignment) {
    const auto* found = allocation_at(address);
    if (found == nullptr) throw Fault{cudaErrorIllegalAddress, "a kernel touches pageable or unallocated memory"};
    const auto& [start, allocation] = *found;
    const std::size_t offset = static_cast<const std::byte*>(address) - start;
    if (offset + bytes > allocation.bytes) throw Fault{cudaErrorIllegalAddress, "a kernel overruns an allocation"};
    if (allocation.gpu != no_gpu && allocation.gpu != machine().running_on) {
        throw Fault{cudaErrorIllegalAddress, "a kernel touches another GPU's memory"};
    }
    if (std::bit_cast<std::uintptr_t>(address) % alignment != 0) {
        throw Fault{cudaErrorMisalignedAddress, "a kernel's access is misaligned"};
    }
    return allocation.content + offset;
}

template <typename Kernel>
cudaError_t launch(const Kernel& kernel, std::int64_t threads, cudaStream_t stream) {
    return call_on_gpu("cudaLaunchKernel", [&](int gpu) {
        static_cast<void>(queue_on_current_gpu(stream));
        if (threads < 1 || threads > INT32_MAX) throw Fault{cudaErrorInvalidConfiguration, "the grid is empty or huge"};
        ++machine().record.launches;
        machine().record.launched_on.insert(gpu);
        enqueue(stream, [kernel, threads] {
            // Backwards, so that a body which counts on the order of threads goes wrong.
            for (std::int64_t thread = threads; thread-- > 0;) run(kernel, thread, threads);
            return true;
        });
    });
}

#define SHARDWRIGHT_INSTANTIATE(Kernel) template cudaError_t launch(const Kernel&, std::int64_t, cudaStream_t)
SHARDWRIGHT_FOR_EACH_KERNEL(SHARDWRIGHT_INSTANTIATE);

}  // namespace shardwright::gpu
