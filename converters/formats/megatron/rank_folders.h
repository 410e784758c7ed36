#pragma once

#include "converters/formats/megatron/rank_merge.h"
#include "core/storage/store.h"

/// Which mp_rank folders a save has, and which it should have.
namespace shardwright::megatron {

inline constexpr const char* rank_state_name = "model_optim_rng.pt";
inline constexpr const char* rank_optimizer_name = "distrib_optim.pt";

/// The numbers in "mp_rank_01_002". Empty for any other name.
[[nodiscard]] std::vector<int> numbers_in(const std::string& name);

[[nodiscard]] std::vector<std::string> rank_folders_in(const Store& folder);

/// The layout, by the `args` in one rank's saved `state`, or else by the folders that are there.
[[nodiscard]] ModelFacts facts_from(ValueRef state, const Store& folder);

/// The ranks that write a file, without their tensors. Their `rank` counts from the first of their stage.
[[nodiscard]] std::vector<RankState> writing_ranks(const ModelFacts& facts);

/// Throws if `folder` lacks so many of the files of `ranks` ranks that it is no use naming each.
void require_few_missing(const Store& folder, std::int64_t ranks);

[[nodiscard]] std::string folder_of(const RankState& rank, const ModelFacts& facts);

/// Throws unless the states of two ranks are of one save.
void require_same_save(ValueRef state, ValueRef other);

}  // namespace shardwright::megatron
