/// The module's entry point, and what stands in for the parts of core that it does not have a copy of.

#include <atomic>

#include "gpu/cuda_device.h"
#include "gpu/nccl_link.h"
#include "gpu/runtime.h"
#include "gpu/side_stream.h"
#include "gpu/survey.h"

namespace shardwright {
namespace {

std::atomic<const Device*> programs_cpu = nullptr;

class Module final : public CudaModule {
public:
    [[nodiscard]] CudaSurvey survey() const override { return gpu::take_survey(); }

    [[nodiscard]] std::unique_ptr<Device> open(const CudaOptions& options) const override {
        return std::make_unique<gpu::CudaDevice>(options);
    }

    [[nodiscard]] bool is_resident(const void* address, int gpu) const override {
        const gpu::OnGpu current(gpu);
        cudaPointerAttributes attributes{};
        gpu::check(cudaPointerGetAttributes(&attributes, address), "cudaPointerGetAttributes");
        return attributes.type == cudaMemoryTypeDevice && attributes.device == gpu;
    }

    [[nodiscard]] std::unique_ptr<SideStream> open_side_stream(int gpu) const override {
        return gpu::open_side_stream(gpu);
    }

    [[nodiscard]] std::unique_ptr<NcclLink> open_nccl_link(
        [[maybe_unused]] int gpu, [[maybe_unused]] std::chrono::milliseconds timeout) const override {
#ifdef SHARDWRIGHT_HAS_NCCL
        return gpu::open_nccl_link(gpu, timeout);
#else
        throw Error(ErrorKind::unsupported,
                    "The CUDA module was built without NCCL. Build it where CMake finds nccl.h, as under NCCL_ROOT.");
#endif
    }
};

}  // namespace

const Device& cpu_device() {
    return *programs_cpu;
}

const Arithmetic& cpu_arithmetic() {
    return cpu_device().arithmetic();
}

extern "C" [[gnu::visibility("default")]] const CudaModule* shardwright_cuda_module(int interface_version,
                                                                                    const Device& host) {
    if (interface_version != CudaModule::interface_version) return nullptr;
    programs_cpu = &host;
    static const auto* module = new Module;
    return module;
}

static_assert(std::is_same_v<decltype(shardwright_cuda_module), CudaEntry>);

}  // namespace shardwright
