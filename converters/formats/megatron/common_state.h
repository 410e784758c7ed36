#pragma once

#include <optional>
#include <string>

#include "core/checkpoint/checkpoint.h"
#include "core/storage/store.h"

/// What Megatron saves once for all ranks.
namespace shardwright::megatron {

inline constexpr const char* common_name = "common.pt";
/// Written last, so it marks a finished save.
inline constexpr const char* config_name = "metadata.json";
inline constexpr const char* train_state_name = "train_state.pt";
/// A copy of the last train_state.pt at a run's root. Newer releases and Megatron-Bridge prefer it to the tracker.
inline constexpr const char* latest_state_name = "latest_train_state.pt";
inline constexpr const char* run_config_name = "run_config.yaml";
inline constexpr const char* tracker_name = "latest_checkpointed_iteration.txt";

/// The iteration that the tracker in `folder` names, or `folder` itself if it has no tracker.
[[nodiscard]] std::shared_ptr<const Store> tracked_in(const std::shared_ptr<const Store>& folder);

/// "torch_dist", "zarr", or "" if the folder has no metadata.json of Megatron's.
[[nodiscard]] std::string backend_of(const Store& folder);

/// A size among the training arguments. Nothing if `args` lacks it, or it is None.
[[nodiscard]] std::optional<int> size_in(ValueRef args, std::string_view name);

/// A flag among the training arguments. Nothing if `args` lacks it, or it is neither True nor False.
[[nodiscard]] std::optional<bool> flag_in(ValueRef args, std::string_view name);

/// The mesh that `args` describes, or none.
[[nodiscard]] std::vector<SavedAxis> mesh_of(ValueRef args);

/// Adds an item for each member of the dict `common`, and takes the mesh from its `args`.
void add_common_state(Checkpoint& checkpoint, ValueRef common);

/// Adds the common state in the folder's common.pt, or the damage if that cannot be read.
void add_common_file(Checkpoint& checkpoint, const Store& folder);

/// Records it as damage if the folder lacks its metadata.json.
void check_commit_mark(Checkpoint& checkpoint, const Store& folder);

/// `adopt_folder`, except that train_state.pt becomes entries, and that the files that describe this very save do not
/// travel to another.
void adopt_iteration(Checkpoint& checkpoint, const Store& folder);

}  // namespace shardwright::megatron
