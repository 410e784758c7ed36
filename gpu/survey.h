#pragma once

#include "core/gpu/cuda_module.h"

namespace shardwright::gpu {

/// As `CudaModule::survey`.
[[nodiscard]] CudaSurvey take_survey();

}  // namespace shardwright::gpu
