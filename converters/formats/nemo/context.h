#pragma once

#include "core/checkpoint/checkpoint.h"
#include "core/layout/mesh.h"

/// The context/ of a NeMo 2 step, where the model is described.
namespace shardwright::nemo {

/// Gives `checkpoint` the settings and the mesh that its context/model.yaml states, unless its weights gave them.
void read_context(Checkpoint& checkpoint);

/// Makes the parallel sizes in context/ those of `mesh`. All else stays byte for byte.
void update_context(Checkpoint& checkpoint, const Mesh& mesh);

}  // namespace shardwright::nemo
