#pragma once

#include "core/checkpoint/format.h"

/// The content of a NeMo 1 .nemo file: model_config.yaml, the weights, and the tokenizer's files.
namespace shardwright::nemo {

[[nodiscard]] bool holds_model(const Store& content);
[[nodiscard]] Checkpoint open_model(const Store& content);

/// A Megatron distributed checkpoint of either backend.
[[nodiscard]] Checkpoint open_distributed(const std::shared_ptr<const Store>& folder);

}  // namespace shardwright::nemo
