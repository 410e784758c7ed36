#include "gpu/cuda_device.h"

#include "gpu/gather.h"

namespace shardwright::gpu {

Device::Buffer CudaDevice::allocate_resident(std::int64_t bytes) const {
    return allocate_on_gpu(gpus_.ordinals().front(), bytes);
}

void CudaDevice::synchronize() const {
    for (const int gpu : gpus_.ordinals()) {
        const OnGpu current(gpu);
        check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    }
}

void CudaDevice::gather(const StridedCopy& copy, const std::byte* from, std::byte* to) const {
    const Gather piece{copy, from, to};
    gather_all({&piece, 1});
}

std::int64_t CudaDevice::gather_all(std::span<const Gather> pieces) const {
    return gather_on(gpus_, pieces);
}

std::int64_t CudaDevice::cast(DType from_type, DType to_type, const std::byte* from, std::byte* to,
                              std::int64_t count) const {
    const Gather piece{{width_of(from_type), {count}, {1}, {1}}, from, to, Gather::Cast{from_type, to_type}};
    return gather_all({&piece, 1});
}

}  // namespace shardwright::gpu
