#pragma once

#include <string>
#include <vector>

#include "core/gpu/cuda_module.h"

namespace shardwright::api {

struct DeviceChoice {
    std::string name;         ///< As `device_named` takes it: "cpu", "cuda" or "cuda:1".
    std::string description;  ///< "16 cores", "NVIDIA H100, sm_90, 85 GB".
    /// Why it cannot be used, in sentences. Empty if it can.
    std::string obstacle = {};
};

struct DevicesResult {
    /// Always "cpu" and "cuda", which is all usable GPUs together, and then each GPU that was found.
    std::vector<DeviceChoice> choices;
    /// What "auto" stands for, and why.
    std::string automatic;
    std::string automatic_reason;
    CudaSurvey cuda;
};

/// The Device for "auto", "cpu" or "cuda[:N]". Throws the reason if it cannot be used.
[[nodiscard]] const Device& device_named(const std::string& name);

/// The name for which `device_named` gives `device`. Unlike `Device::name`, it tells one GPU from all.
[[nodiscard]] std::string name_of_device(const Device& device);

/// It loads the CUDA module and starts the driver, which can take seconds. It does not throw.
[[nodiscard]] DevicesResult list_devices();

}  // namespace shardwright::api
