#pragma once

#include "core/write/planned_write.h"

/// The context/ of a NeMo 2 step, where the model is described.
namespace shardwright::nemo {

/// For people, and for tools other than NeMo.
inline constexpr const char* model_yaml_name = "context/model.yaml";
/// What NeMo builds the model and the trainer from.
inline constexpr const char* graph_name = "context/io.json";

/// Gives `checkpoint` the settings and the mesh that its context/model.yaml states, unless its weights gave them.
void read_context(Checkpoint& checkpoint);

/// Gives `checkpoint`, whose names are NeMo's, a context/ with its model and its tokenizer. Returns false if its
/// settings do not describe a model. One that NeMo cannot build is a harm.
[[nodiscard]] bool add_context(Checkpoint& checkpoint, const ConversionOptions& options);

/// Makes context/ tell the embedding's rows, and `mesh` with all that depends on it. `mesh` is null if the layout
/// stays. A file in which no value changes keeps its bytes.
void update_context(Checkpoint& checkpoint, const Mesh* mesh);

}  // namespace shardwright::nemo
