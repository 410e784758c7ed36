#pragma once

#include "core/checkpoint/checkpoint.h"

/// The keys of torch_dist, under which all of Megatron's formats are read and written.
namespace shardwright::megatron {

/// Whether `name` is that of a ShardedObject's piece, such as "rng_state/shard_0.1_2.2".
[[nodiscard]] bool is_object_name(std::string_view name);

/// Whether any tensor is named as in a Megatron Core model, under any prefix.
[[nodiscard]] bool has_megatrons_names(const Checkpoint& checkpoint);

/// Takes NeMo's prefix off the model's keys, in the names of their optimizer state too.
void strip_model_prefix(Checkpoint& checkpoint);

/// If the tensors are named as in one rank's state dict, with numbered layers that are all alike, gives them the names
/// and the stacked layers and experts of torch_dist.
void stack_layers(Checkpoint& checkpoint);

/// Adds the `_extra_state` objects that Megatron asks of every linear module, where a module has none.
void add_extra_states(Checkpoint& checkpoint);

/// zarr stores the value of an object, and torch_dist a list that holds it.
void wrap_zarr_objects(Checkpoint& checkpoint);

}  // namespace shardwright::megatron
