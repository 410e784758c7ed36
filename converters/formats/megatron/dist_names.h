#pragma once

#include "converters/formats/megatron/local_names.h"
#include "core/checkpoint/checkpoint.h"

/// The keys of torch_dist, under which all of Megatron's formats are read and written.
namespace shardwright::megatron {

/// Whether `name` is that of a ShardedObject's piece, such as "rng_state/shard_0.1_2.2".
[[nodiscard]] bool is_object_name(std::string_view name);

/// Whether any tensor is named as in a Megatron Core model, under any prefix.
[[nodiscard]] bool has_megatrons_names(const Checkpoint& checkpoint);

/// Takes NeMo's prefix off the model's keys, in the names of their optimizer state too.
void strip_model_prefix(Checkpoint& checkpoint);

/// If the tensors are named as in one rank's state dict, gives them the keys of torch_dist: experts are stacked, and so
/// are layers unless the model has several kinds.
void stack_layers(Checkpoint& checkpoint);

/// The other way: each layer and expert gets tensors of its own, under the names that a model of `spec` has.
void unstack_layers(Checkpoint& checkpoint, const LayerSpec& spec);

/// Adds the `_extra_state` objects that Megatron asks for, where a module has none.
void add_extra_states(Checkpoint& checkpoint);

/// zarr stores the value of an object, and torch_dist a list that holds it.
void wrap_zarr_objects(Checkpoint& checkpoint);

}  // namespace shardwright::megatron
