#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace shardwright::worker {

/// Runs the launcher's `command`, and returns its exit status when it and all its descendants are gone. It ends them
/// early on SIGTERM, or when standard input closes. That means that the program which wanted the ranks was killed, so
/// then it also removes the `leftovers`. It must lead a process group.
[[nodiscard]] int keep_launcher(const std::vector<std::string>& command,
                                const std::vector<std::filesystem::path>& leftovers);

}  // namespace shardwright::worker
