#pragma once

#include "converters/transforms/lora/edits.h"
#include "core/engine/engine.h"

/// What an adapter's elements show of a training that went wrong.
namespace shardwright::lora {

/// Throws if a factor has an infinite or NaN element.
void require_finite_factors(const Checkpoint& adapter);

/// Throws if all of `updates`, which are those of `adapter`, are as training starts them, or are scaled to nothing.
void refuse_untrained(const Adapter& adapter, std::span<const Update> updates, const EngineOptions& engine);

}  // namespace shardwright::lora
