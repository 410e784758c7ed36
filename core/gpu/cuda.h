#pragma once

#include <optional>

#include "core/gpu/cuda_module.h"

/// The first call of any of these loads libshardwright-cuda.so, which then stays. It is the file that
/// $SHARDWRIGHT_CUDA_MODULE names, or else is looked for beside the program, in ../lib from there, and where the system
/// looks for libraries.
namespace shardwright {

/// What was found, or why nothing was. It does not throw.
[[nodiscard]] const CudaSurvey& cuda_survey();

/// Throws with the survey's reason unless there is a GPU to use.
[[nodiscard]] const CudaModule& cuda_module();

/// The Device for one GPU, or for all usable ones. It is the same for every call, and lasts as long as the process.
/// Throws with the reason if there is no such GPU.
[[nodiscard]] const Device& cuda_device(std::optional<int> gpu = std::nullopt);

}  // namespace shardwright
