#pragma once

#include "core/checkpoint/computed.h"
#include "core/engine/engine.h"

namespace shardwright::lora {

/// The scales that give `direction`, a float32 tensor, the lengths `magnitude`. A length is taken over the axes along
/// which `magnitude` has extent 1.
///
/// That needs a pass over all of `direction`. It is made when the scales are first read, so listing costs nothing, and
/// a merge then finds the weight still in the page cache.
[[nodiscard]] BlockScales rescaling(const Tensor& direction, const Tensor& magnitude, const EngineOptions& engine);

}  // namespace shardwright::lora
