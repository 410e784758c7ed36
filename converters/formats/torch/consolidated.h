#pragma once

#include <optional>

#include "core/checkpoint/format.h"

namespace shardwright::torch {

/// Joins the consolidated.NN.pth files of Meta's Llama 1 to 3, one for each tensor-parallel rank, if `location` is
/// their folder or one of them. They record no splits, so there is nothing unless params.json bears out the shapes and
/// every tensor has a known name.
[[nodiscard]] std::optional<Checkpoint> open_consolidated(const Location& location);

}  // namespace shardwright::torch
