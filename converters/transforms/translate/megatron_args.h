#pragma once

#include "converters/model/model.h"
#include "core/layout/mesh.h"

namespace shardwright::recipes {

/// For a model that came from Hugging Face and now has the names of `naming`. For Megatron it makes the `args` that
/// describe it, unless it has its own, and names the flags that a job must repeat. What the trainer cannot compute is a
/// harm.
void carry_settings_to_trainer(Model& model, std::string_view naming, bool is_tied);

/// Makes the `args` of a model with Megatron's names tell the form that those now have: GPTModel's or HybridModel's,
/// with Transformer Engine or without.
void update_form(Model& model);

/// A Megatron save that was converted to another format still has its `args`. This makes them its settings, so that
/// they outlast a selection, and its mesh, if it has Megatron's names.
void recover_args(Model& model);

/// Makes the `args` of a checkpoint with Megatron's names tell the layout that it is about to get, if they can.
void update_layout(Model& model, const Mesh& mesh);

}  // namespace shardwright::recipes
