#pragma once

#include "converters/model/trainer_settings.h"
#include "core/write/planned_write.h"

/// Describing a model that came from elsewhere to Megatron-Bridge.
namespace shardwright::megatron {

/// The arguments of a TransformerConfig, and of the model's config round it, that build the model of `checkpoint` on
/// one rank. The activation is named as text.
[[nodiscard]] Json config_fields(const Checkpoint& checkpoint, const TrainerSettings& settings);

/// Gives `checkpoint` a run_config.yaml, unless Megatron-Bridge can build its model from the one that it has, or from
/// its `args`, or the model is not known.
void add_run_config(Checkpoint& checkpoint, const ConversionOptions& options);

}  // namespace shardwright::megatron
