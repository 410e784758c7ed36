#pragma once

#include "converters/api/prepared_merge.h"

/// `convert --ranks` and `merge --ranks`. The process that was asked stages and commits the target, and writes all but
/// the tensors. Each rank makes the same plan and writes its share of those, so the ranks need not talk to each other.
namespace shardwright::api {

inline constexpr const char* share_task = "write-share";

/// The arguments must outlive the result.
[[nodiscard]] Conversion::Delegate on_ranks(const ConvertRequest& request, const PreparedConversion& prepared,
                                            Progress& progress);

/// The same for a merge, whose tallies then get what the ranks counted.
[[nodiscard]] Conversion::Delegate on_ranks(const MergeRequest& request, const PreparedMerge& prepared,
                                            Progress& progress);

/// One rank's part in that. `order` is what the delegate sent, and the result goes back to it.
[[nodiscard]] std::string write_share(const std::string& order, int rank, int rank_on_host, int ranks_on_host,
                                      Progress& progress);

}  // namespace shardwright::api
