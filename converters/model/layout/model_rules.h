#pragma once

#include "converters/model/model.h"
#include "core/layout/layout.h"

/// What a layout must know of a model.
namespace shardwright {

/// For the names of Megatron, of Hugging Face's Llama and its kin, of torchtitan and of Tunix.
[[nodiscard]] const Rules& usual_rules();

/// The rules of the model's family, then the usual ones, with the sizes that its settings give.
[[nodiscard]] ModelRules rules_for(const Model& model);

/// `mesh` with the rules for `model`.
[[nodiscard]] Layout layout_for(const Model& model, Mesh mesh);

}  // namespace shardwright
