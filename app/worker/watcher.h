#pragma once

#include <filesystem>
#include <string>
#include <vector>

/// The process that a launcher starts only watches the rank, which is its child. So it can put the rank's number on
/// whatever that prints, and say how it died, under any launcher. Both functions return the exit status.
namespace shardwright::worker {

/// For a rank that `shardwright` launched, with its job in `folder`.
[[nodiscard]] int watch_launched_rank(const std::filesystem::path& folder);

/// For a rank that the user launched. Rank 0 runs `shardwright` with `arguments`, and lends it the job's ranks.
[[nodiscard]] int watch_joined_rank(const std::vector<std::string>& arguments);

}  // namespace shardwright::worker
