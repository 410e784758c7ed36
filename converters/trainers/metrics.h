#pragma once

#include "converters/trainers/opening.h"

namespace shardwright::runs {

/// How training stood at a step. Each is nothing unless the trainer saved it, and may be NaN.
struct Metrics {
    std::optional<double> loss = std::nullopt;
    /// What the trainer calls it: "loss", or a metric such as "val_loss" if only that was saved.
    std::string loss_name = {};
    /// That of the first group of parameters.
    std::optional<double> learning_rate = std::nullopt;
};

/// From trainer_state.json, Lightning's callbacks, Orbax's metrics, the optimizer's groups or the step's name. It reads
/// no weight, and passes over what is damaged.
[[nodiscard]] Metrics metrics_of(const OpenedStep& step);

}  // namespace shardwright::runs
