#pragma once

#include <filesystem>

#include "app/launch/process.h"

/// The life of a rank's own process. Both functions return its exit status, and print its messages for the watcher.
namespace shardwright::worker {

/// The exit status of a worker that could not do its work.
inline constexpr int exit_trouble = 2;

/// Does the one job in `folder`.
[[nodiscard]] int run_launched_rank(const std::filesystem::path& folder);

/// Does one job after another, as they come to rank 0 through `orders`, until that ends. The other ranks have none.
[[nodiscard]] int run_joined_rank(launch::Pipe* orders);

}  // namespace shardwright::worker
