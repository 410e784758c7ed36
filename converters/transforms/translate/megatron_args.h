#pragma once

#include "converters/transforms/translate/model_shape.h"
#include "core/layout/mesh.h"

namespace shardwright::recipes {

/// Gives a model that came from Hugging Face the `args` that describe it, if `recipe` is Megatron's and it has none,
/// and names the flags that a job must repeat. What the trainer cannot compute is a harm. `config` is from
/// `language_settings`.
void carry_settings_to_trainer(Checkpoint& checkpoint, const Settings& config, const ModelShape& shape,
                               const Recipe& recipe);

/// A Megatron save that was converted to another format still has its `args`. This makes them its settings, so that
/// they outlast a selection, and its mesh, if it has Megatron's names.
void recover_args(Checkpoint& checkpoint);

/// Makes the `args` of a checkpoint with Megatron's names tell the layout that it is about to get, if they can.
void update_layout(Checkpoint& checkpoint, const Mesh& mesh);

}  // namespace shardwright::recipes
