#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace shardwright::launch {

struct PostedJob {
    std::string task;
    std::string request;
    int ranks = 1;
    std::chrono::milliseconds timeout{};
};

/// The folder through which a job reaches the ranks, and their results come back.
struct JobFolder {
    std::filesystem::path path;

    void post(const PostedJob& job) const;
    [[nodiscard]] PostedJob job() const;

    void put_result(int rank, std::string_view result) const;
    [[nodiscard]] std::string result_of(int rank) const;

    /// Takes a rank's messages where they cannot go through the launcher's output.
    [[nodiscard]] std::filesystem::path messages_of(int rank) const;
};

}  // namespace shardwright::launch
