#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/storage/store.h"

/// Files and folders that tell only by their names which rank saved them: consolidated.01.pth,
/// model-TP-003.safetensors, tp-rank-1-of-2, rank3.pt, mp_rank_01/.
namespace shardwright {

/// Those of `names` that are called as `name` is, but for the ranks' numbers. None unless one of them all is rank 0,
/// since lora_rank8 and lora_rank16 are no ranks.
[[nodiscard]] std::vector<std::string> other_ranks_among(std::span<const std::string> names, const std::string& name);

/// Whether `name` has a number that may be a rank.
[[nodiscard]] bool may_name_a_rank(const std::string& name);

/// Whether the "-2-of-3" in `name` counts whole saves, as in epoch-2-of-3.pt, and not the files of one.
[[nodiscard]] bool counts_saves(const std::string& name);

/// Whether `name` alone shows that a model is divided between its rank and others.
[[nodiscard]] bool names_one_of_several_ranks(const std::string& name);

/// The refusal of a folder in which none of `choices` stands out.
[[nodiscard]] Error several_checkpoints(const Store& folder, std::span<const std::string> choices);

}  // namespace shardwright
