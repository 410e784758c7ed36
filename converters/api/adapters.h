#pragma once

#include "converters/api/input.h"
#include "converters/transforms/lora/merge.h"

namespace shardwright::api {

/// Opens the request's adapters and merges them into `base`, lazily. The tensors that they change are rounded to
/// `dtype`, if there is one, rather than to their own.
[[nodiscard]] lora::Merge merge_adapters(Model base, const InputRequest& request, std::optional<DType> dtype,
                                         const EngineOptions& engine);

/// Reads the updated weights, which gives the merge its figures.
void fill_tallies(const lora::Merge& merge, const Engine& engine);

}  // namespace shardwright::api
