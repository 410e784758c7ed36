#include "converters/api/devices.h"

#include <algorithm>
#include <limits>

#include "core/base/error.h"
#include "core/base/parallel.h"
#include "core/base/text.h"
#include "core/gpu/cuda.h"

namespace shardwright::api {
namespace {

constexpr std::string_view gpu_prefix = "cuda:";

std::string name_of_gpu(int index) {
    return fmt::format("{}{}", gpu_prefix, index);
}

std::optional<int> ordinal_in(std::string_view name) {
    if (!name.starts_with(gpu_prefix)) return std::nullopt;
    const std::optional<std::int64_t> number = parse_integer(name.substr(gpu_prefix.size()));
    if (!number || *number < 0 || *number > std::numeric_limits<int>::max()) return std::nullopt;
    return static_cast<int>(*number);
}

}  // namespace

DevicesResult list_devices() {
    const CudaSurvey& cuda = cuda_survey();
    const auto usable = std::ranges::count_if(cuda.gpus, [](const GpuInfo& gpu) { return gpu.obstacle.empty(); });
    std::vector<DeviceChoice> choices{
        {"cpu", counted(available_cores(), "core")},
        {"cuda", usable == 0 ? "no GPU" : counted(usable, "GPU"), cuda.reason},
    };
    for (const GpuInfo& gpu : cuda.gpus) {
        choices.push_back({name_of_gpu(gpu.index),
                           fmt::format("{}, sm_{}, {}", gpu.name, gpu.compute_capability, format_bytes(gpu.memory)),
                           gpu.obstacle.empty() ? "" : fmt::format("It cannot be used: {}.", gpu.obstacle)});
    }
    return {choices, "cpu", "Work on files is usually bound by the disk, and no measurement shows a GPU to be faster.",
            cuda};
}

std::string name_of_device(const Device& device) {
    if (&device == &cpu_device()) return "cpu";
    if (&device == &cuda_device()) return "cuda";
    for (const GpuInfo& gpu : cuda_survey().gpus) {
        if (gpu.obstacle.empty() && &device == &cuda_device(gpu.index)) return name_of_gpu(gpu.index);
    }
    throw Error(ErrorKind::usage, "the device '{}' has no name that another process could use", device.name());
}

const Device& device_named(const std::string& name) {
    const std::string wanted = lower_case(trim(name));
    if (wanted == "auto" || wanted == "cpu") return cpu_device();
    const std::optional<int> gpu = ordinal_in(wanted);
    if (wanted != "cuda" && !gpu) {
        throw Error(ErrorKind::usage, "'{}' is not a device. The devices are auto, cpu, cuda and cuda:N.{}", name,
                    suggestion(wanted, std::vector<std::string>{"auto", "cpu", "cuda"}));
    }
    try {
        return cuda_device(gpu);
    } catch (const Error& error) {
        throw Error(error.kind(), "--device {}: {} Use --device cpu, or see `shardwright devices`.", name,
                    error.what());
    }
}

}  // namespace shardwright::api
