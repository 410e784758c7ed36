#include "gpu/survey.h"

#include <algorithm>
#include <cstdlib>

#include "gpu/runtime.h"

namespace shardwright::gpu {
namespace {

std::string version_text(int version) {
    return version == 0 ? "" : fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

GpuInfo info_of(int index) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "cudaGetDeviceProperties");
    GpuInfo gpu{index, properties.name, static_cast<std::int64_t>(properties.totalGlobalMem),
                properties.major * 10 + properties.minor, ""};
    if (gpu.compute_capability < SHARDWRIGHT_OLDEST_GPU) {
        gpu.obstacle = fmt::format("the module is built for sm_{} and later", SHARDWRIGHT_OLDEST_GPU);
    }
    return gpu;
}

std::string why_there_is_no_gpu() {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    if (visible == nullptr) return "The CUDA driver sees no GPU.";
    return fmt::format("The CUDA driver sees no GPU, with CUDA_VISIBLE_DEVICES set to '{}'.", visible);
}

void fill_in(CudaSurvey& survey) {
    const auto give_up = [&](CudaState state, std::string reason) {
        survey.state = state;
        survey.reason = std::move(reason);
    };
    int driver = 0;
    check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
    survey.driver_version = version_text(driver);
    int count = 0;
    // A missing driver and an old one give the same status.
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (driver == 0 || status == cudaErrorStubLibrary) {
        return give_up(CudaState::no_driver, "No CUDA driver is installed.");
    }
    if (status == cudaErrorInsufficientDriver) {
        return give_up(CudaState::old_driver,
                       fmt::format("The driver runs CUDA {}, but the module was built with {}. Update the driver, or "
                                   "build with an older toolkit.",
                                   survey.driver_version, survey.runtime_version));
    }
    if (status != cudaErrorNoDevice) check(status, "cudaGetDeviceCount");
    if (status == cudaErrorNoDevice || count == 0) return give_up(CudaState::no_gpu, why_there_is_no_gpu());

    for (int index = 0; index < count; ++index) survey.gpus.push_back(info_of(index));
    if (std::ranges::none_of(survey.gpus, [](const GpuInfo& gpu) { return gpu.obstacle.empty(); })) {
        give_up(CudaState::no_gpu, fmt::format("CUDA sees no GPU that can be used: {}.", survey.gpus.front().obstacle));
    }
}

}  // namespace

CudaSurvey take_survey() {
    CudaSurvey survey;
    survey.runtime_version = version_text(CUDART_VERSION);
    try {
        fill_in(survey);
    } catch (const Error& error) {
        survey.state = CudaState::failed;
        survey.reason = error.what();
        survey.gpus.clear();
    }
    return survey;
}

}  // namespace shardwright::gpu
