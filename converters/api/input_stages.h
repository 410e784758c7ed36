#pragma once

#include "converters/api/input.h"

/// The two halves of `apply_input_options`, for a conversion, which may have to cast between them.
namespace shardwright::api {

/// Adds what the request brings from other paths: the Hugging Face assets and the adapters. `dtype` is that of
/// `with_adapters`.
[[nodiscard]] Checkpoint with_additions(Checkpoint checkpoint, const InputRequest& request,
                                        const std::string& dtype = "");

/// Selects, renames and translates.
[[nodiscard]] Checkpoint selected_and_named(Checkpoint checkpoint, const InputRequest& request,
                                            recipes::Lineage* lineage);

}  // namespace shardwright::api
