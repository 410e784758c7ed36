#pragma once

#include <functional>

#include "core/ranks/communicator.h"

/// Steps that succeed on all ranks or fail on all. `activity`, such as "saving", must be the same on every rank: ranks
/// that have come to different steps get an Error, and do not misread each other.
namespace shardwright::training {

/// Runs `work` on every rank, and returns what each returned. If it throws on any, all ranks throw the same Error: that
/// of the lowest such rank, which is named unless all failed alike.
[[nodiscard]] std::vector<std::string> gather_results(Communicator& ranks, std::string_view activity,
                                                      const std::function<std::string()>& work);

/// The same for work without a result.
void run_together(Communicator& ranks, std::string_view activity, const std::function<void()>& work);

/// Runs `work` on rank 0 alone, and gives its result or its failure to all.
[[nodiscard]] std::string ask_first_rank(Communicator& ranks, std::string_view activity,
                                         const std::function<std::string()>& work);

}  // namespace shardwright::training
