#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/checkpoint/checkpoint.h"

/// Where several ranks store the same box under one name, only one copy is read. That is right for replicas, but each
/// rank's RNG state or data position looks just the same in an index, so readers check and say when copies differ.
namespace shardwright {

enum class HowMuch : std::uint8_t { all, start };

/// Whether two stored copies of an array hold different elements. Equal CRCs settle it without reading any. A copy that
/// cannot be read is not taken to differ.
[[nodiscard]] bool copies_differ(DType dtype, const Dims& shape, const std::function<StoredArray()>& locate_one,
                                 const std::function<StoredArray()>& locate_other, HowMuch how_much = HowMuch::all);

/// The same for two tensors that are each stored in one piece.
[[nodiscard]] bool copies_differ(const Tensor& one, const Tensor& other, HowMuch how_much = HowMuch::all);

/// Whether the ranks of a sound run may hold different things under this name.
[[nodiscard]] bool may_differ_by_rank(std::string_view name);

/// Ranks that disagree on it are of different saves.
[[nodiscard]] bool is_step_number(std::string_view name);

/// Whether copies that differ are each a rank's own state, such as its generator or its position in the data. A reader
/// keeps all of those. A model has only one place for its batch norm's statistics, so these do not count.
[[nodiscard]] bool is_kept_for_each_rank(std::string_view name, bool is_tensor);

/// Makes it `<name>.rank_<R>`.
void name_by_rank(Entry& entry, int rank);

/// Records that the first rank's copies of `names` stand for others that differ from them. That is the harm
/// "replicas-differ" for weights, optimizer state and the number of the step.
void report_differing_copies(Checkpoint& checkpoint, const std::vector<std::string>& names);

/// The entries of `checkpoint` for which that was recorded.
[[nodiscard]] std::vector<std::string> differing_copies_in(const Checkpoint& checkpoint);

}  // namespace shardwright
