#pragma once

#include <chrono>
#include <memory>

#include "core/gpu/trainer_support.h"

namespace shardwright::gpu {

[[nodiscard]] std::unique_ptr<NcclLink> open_nccl_link(int gpu, std::chrono::milliseconds timeout);

}  // namespace shardwright::gpu
