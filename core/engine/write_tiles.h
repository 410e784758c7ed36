#pragma once

#include "core/engine/engine.h"
#include "core/engine/writer.h"

namespace shardwright {

/// The box `box` of the tensor at `tensor` in a Checkpoint.
struct TensorPart {
    std::size_t tensor;
    Box box;
};

/// What `plan` has before anything is written.
[[nodiscard]] Receipts blank_receipts(const Plan& plan);

/// Streams `parts` of `checkpoint` to the places that `plan` gives them. They need not be the plan's shards. Each byte
/// is read once and written once.
[[nodiscard]] Receipts write_tiles(const Engine& engine, const Checkpoint& checkpoint, const Plan& plan,
                                   const OutputFiles& files, std::span<const TensorPart> parts);

}  // namespace shardwright
