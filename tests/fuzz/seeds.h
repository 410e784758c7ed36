#pragma once

#include <filesystem>
#include <vector>

#include "tests/fuzz/targets.h"

namespace shardwright::fuzz {

/// The fixtures of at most `most_bytes` whose paths match the glob `pattern`, in order.
[[nodiscard]] std::vector<std::filesystem::path> fixture_paths(const std::string& pattern, std::size_t most_bytes);

/// Their contents.
[[nodiscard]] Seeds fixtures(const std::string& pattern, std::size_t most_bytes);

}  // namespace shardwright::fuzz
