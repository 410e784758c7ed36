#pragma once

#include <memory>

#include "core/gpu/trainer_support.h"

namespace shardwright::gpu {

[[nodiscard]] std::unique_ptr<SideStream> open_side_stream(int gpu);

}  // namespace shardwright::gpu
