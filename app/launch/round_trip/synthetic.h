#pragma once

#include <span>

#include "core/checkpoint/checkpoint.h"
#include "core/layout/mesh.h"

namespace shardwright::launch {

/// The index of a GPT of about `bytes` that all of `meshes` divide, with Megatron's names: bfloat16 weights, Adam's
/// moments in float32, and a few plain values. It has experts if a mesh has `ep`. Its tensors have no source.
[[nodiscard]] Checkpoint synthetic_model(std::int64_t bytes, std::span<const Mesh> meshes);

/// Writes the elements of `box` of one of that model's tensors, in C order. Each is a finite number other than zero,
/// and a function of the tensor's name, its index in the whole tensor and `seed`.
void synthesize(const Tensor& tensor, const Box& box, std::uint64_t seed, std::byte* into);

}  // namespace shardwright::launch
