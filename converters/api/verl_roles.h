#pragma once

#include "converters/trainers/folder.h"
#include "core/checkpoint/checkpoint.h"
#include "core/layout/mesh.h"

/// One of the models in a step of verl's, which calls it a role, for other ranks. Side files have their paths within
/// the role's `folder`.
namespace shardwright::api {

/// 0 unless `folder` has the files of FSDP's ranks.
[[nodiscard]] int fsdp_ranks_in(const runs::Folder& folder);

/// Readies the entries for `torch::make_rank_writer`, and makes side files of each rank's scheduler and generators.
void fit_fsdp_role(Checkpoint& role, const runs::Folder& folder, const std::optional<Mesh>& mesh);

[[nodiscard]] bool is_megatron_role(const runs::Folder& folder);

/// Takes the optimizer out of its buckets if `mesh` divides the model otherwise, and that can be proven. The weights
/// may be Hugging Face's.
void map_role_buckets(Checkpoint& role, const runs::Folder& folder, const Mesh& mesh);

/// Gives each model-parallel rank of `mesh` generators, and has the files tell that layout. Throws if the optimizer is
/// bound to another.
void fit_megatron_role(Checkpoint& role, const runs::Folder& folder, const std::optional<Mesh>& mesh);

/// How many of the ranks that saved it read different data. 0 if the files do not tell.
[[nodiscard]] int data_ranks_of_megatron_role(const runs::Folder& folder);

/// Makes verl's record of Megatron's settings tell the layout `mesh`, if that is among the side files.
void update_transformer_config(Checkpoint& checkpoint, const Mesh& mesh);

}  // namespace shardwright::api
