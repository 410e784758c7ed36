#pragma once

#include <optional>

#include "converters/model/model.h"

namespace shardwright::megatron {

/// What a trainer's YAML says of a model with a vision tower, as the `classes` of its family give it.
struct TowerClass {
    Json model;
    /// The settings that the class would not follow, as "key=value".
    std::vector<std::string> lost = {};
};

/// Whether the language model of `checkpoint` is a part of a larger one.
[[nodiscard]] bool has_tower(const Checkpoint& checkpoint);

/// `trainer` is "bridge" or "nemo". The family's formulas also see the members of `made`. Nothing if config.json is not
/// there, or if the trainer has no class with the checkpoint's names.
[[nodiscard]] std::optional<TowerClass> tower_class(const Model& model, const std::string& trainer, const Json& made);

}  // namespace shardwright::megatron
