#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "core/analysis/expectation.h"
#include "core/checkpoint/checkpoint.h"
#include "core/engine/engine.h"

/// Reading a step's numbers before GPUs are spent on it.
namespace shardwright::runs {

/// How far a step is looked into, beyond its indexes.
struct Reading {
    const Engine* engine = nullptr;                                      ///< Without one, nothing more is read.
    std::optional<std::chrono::milliseconds> time_limit = std::nullopt;  ///< For each step.
    /// What tells padding, and weights that may be zeros, from those that may not.
    std::function<ModelFacts(const Checkpoint&)> facts_of = nullptr;
};

/// What was read of a step's tensors, in bytes.
struct Coverage {
    std::int64_t weights_read = 0;
    std::int64_t weights = 0;
    std::int64_t read = 0;
    std::int64_t total = 0;
    /// Whether every tensor and value was read, and every stored checksum and hash held against its bytes.
    bool is_complete = false;

    /// A sentence.
    [[nodiscard]] std::string describe() const;
};

/// Reads the weights of the first of `parts`, then all else, then the files that a manifest lists, until the time is
/// up. Throws `damaged` at a wrong checksum, a NaN in the weights or the optimizer's state, or a weight that is
/// infinite or zero-filled.
[[nodiscard]] Coverage read_step(std::span<const Checkpoint> parts, const Reading& reading);

}  // namespace shardwright::runs
