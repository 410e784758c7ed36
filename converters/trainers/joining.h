#pragma once

#include "converters/trainers/parts.h"

/// Making one Checkpoint of a step's parts.
namespace shardwright::runs {

[[nodiscard]] SharedSource file_called(const SharedSource& file, std::string name);

/// For what was left out at opening, and goes along after all.
void forget_omitted(Checkpoint& step, const std::string& path);
void forget_omitted_if(Checkpoint& step, const std::function<bool(const std::string& path)>& is_brought);

/// Starts the checkpoint of the step in `folder` with the weights that keep their names.
[[nodiscard]] Checkpoint begin_with(Part weights, const Folder& folder);

/// Adds the entries of `part`, which must be one checkpoint, under a first key of their own.
void add_entries(Checkpoint& step, Part part, const Folder& folder);

/// Records `part` as something that a conversion can only copy, and its damage as sparing the weights.
void add_files(Checkpoint& step, const Part& part, const Folder& folder);

/// Takes the side files of the folders above the weights, and names all else there as left behind. `parts` are the
/// paths of all of the step's.
void adopt_tree(Checkpoint& step, const Folder& folder, const std::string& weights, std::span<const std::string> parts);

/// Names what lies in the other folders on the way to the `parts`, in place of those folders as wholes.
void omit_between(Checkpoint& step, const Folder& folder, const std::string& weights,
                  std::span<const std::string> parts);

/// Takes the config and the tokenizer from the folders such as huggingface/ in `holder`, unless the step has its own.
/// `prefix` is the path of `holder` in the step.
void adopt_assets(Checkpoint& step, const Folder& holder, const std::string& prefix);

/// Takes those of the model's files in `folder` that the checkpoint lacks. Two tokenizers' files are never mixed.
/// Returns them.
std::vector<SharedSource> adopt_model_files(Checkpoint& checkpoint, const Folder& folder);

/// Gives `path` this reason for being left behind, in place of any other.
void omit_anew(Checkpoint& step, const std::string& path, std::string_view reason,
               Omission::Kind kind = Omission::Kind::lost);

/// Says which ranks are lost, and makes one damage of the holes that they leave in every tensor.
void sum_up_damage(Checkpoint& checkpoint);

}  // namespace shardwright::runs
