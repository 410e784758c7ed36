#pragma once

#include <optional>

#include "core/checkpoint/checkpoint.h"

namespace shardwright::lora {

/// An adapter of any kind, with what the user says of it.
struct Adapter {
    /// Its settings, such as adapter_config.json, are among the side files.
    Checkpoint checkpoint;
    double scale = 1;
    std::optional<double> alpha = std::nullopt;
    bool is_base_rewritten = false;
};

}  // namespace shardwright::lora
