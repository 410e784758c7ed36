#pragma once

#include <optional>
#include <string>

#include "core/checkpoint/checkpoint.h"

/// The names in one rank's state dict. parameter_names.h goes the other way.
namespace shardwright::megatron {

/// The modules that a job builds its layers of, as far as names show them.
struct LayerSpec {
    /// As with Transformer Engine, whose linear modules hold the norm before them.
    bool has_fused_norms = false;
    bool has_grouped_experts = false;

    [[nodiscard]] static LayerSpec of(ValueRef args);
};

/// Whether the model's layers are Transformer Engine's. They are Megatron's default, so they count unless the settings
/// or a key of torch_dist say otherwise.
[[nodiscard]] bool is_for_transformer_engine(const Checkpoint& checkpoint);

/// `key` is what follows the layer in a name of torch_dist. `expert` counts from the rank's first.
[[nodiscard]] std::string local_key(std::string key, std::optional<std::int64_t> expert, const LayerSpec& spec);

/// For the weight of a module that has extra state, the name of that. Otherwise "".
[[nodiscard]] std::string extra_state_of(const std::string& local_name);

}  // namespace shardwright::megatron
