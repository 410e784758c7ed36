#pragma once

#include <set>

#include "core/checkpoint/format.h"

/// Writing a checkpoint as the tree of folders and files that its `parts` describe.
namespace shardwright::api {

/// Formats that only a part can have: verl's files for each rank, and a torch_dist in its folder's dist_ckpt/.
inline constexpr std::string_view rank_files_part = "rank-files";
inline constexpr std::string_view dist_ckpt_part = "dist-ckpt";

/// The part that `entry` is written to, or null.
[[nodiscard]] const StepPart* part_of(const Entry& entry, const Checkpoint& step);

/// The parts that still have entries. None if one of those cannot be written, or an entry has no part.
[[nodiscard]] std::set<const StepPart*> parts_to_write(const Checkpoint& step);

[[nodiscard]] std::unique_ptr<Writer> make_tree_writer(const Checkpoint& step, const WriteOptions& options);

/// `format` for a step whose weights it holds.
[[nodiscard]] const Format& as_tree(const Format& format);

/// Makes side files of those of `part`. Returns whether it was still to be brought.
bool copy_part(Checkpoint& result, const StepPart& part);

/// The config and the tokenizer were brought to the top, where the pipeline looks for them.
void put_side_files_back(Checkpoint& result);

}  // namespace shardwright::api
