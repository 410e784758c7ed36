#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/checkpoint/checkpoint.h"

namespace shardwright::test {

/// Opens checkpoints through a Store that notes every call, and that can delay each as a network file system would.
/// It must outlive what it opens.
class WatchedStorage {
public:
    struct Read {
        std::string file;  ///< Its label.
        std::int64_t offset;
        std::int64_t length;
    };
    struct Traffic {
        int calls = 0;  ///< Opens and reads.
        int most_in_flight = 0;
        std::vector<Read> reads;

        [[nodiscard]] std::int64_t bytes() const;
    };

    explicit WatchedStorage(std::chrono::microseconds delay = {}) : delay_(delay) {}

    /// `path` is a checkpoint's folder or file, not a run folder.
    [[nodiscard]] Checkpoint open(const std::filesystem::path& path);

    /// What has happened since the last call.
    Traffic take_traffic();

private:
    class File;
    class Folder;

    /// Stands for one call to the storage.
    void serve(const Read* read = nullptr);

    std::chrono::microseconds delay_;
    std::mutex mutex_;
    int in_flight_ = 0;
    Traffic traffic_;
};

}  // namespace shardwright::test
