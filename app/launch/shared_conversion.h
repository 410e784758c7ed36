#pragma once

#include "converters/api/convert.h"

/// `convert --ranks` and `merge --ranks`. The process that was asked stages and commits the target, and writes all but
/// the tensors. Each rank makes the same plan and writes its share of those, so the ranks need not talk to each other.
namespace shardwright::launch {

inline constexpr const char* share_task = "write-share";

/// As in `Launcher`.
[[nodiscard]] std::vector<std::string> write_shares(const api::ConvertRequest& request,
                                                    const api::PreparedConversion& prepared,
                                                    const std::filesystem::path& staged, Progress& progress);

/// One rank's part in that. `order` is what `write_shares` sent, and the result goes back to it.
[[nodiscard]] std::string write_share(const std::string& order, int rank, int rank_on_host, int ranks_on_host,
                                      Progress& progress);

}  // namespace shardwright::launch
