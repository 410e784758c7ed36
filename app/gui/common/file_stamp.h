#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

namespace shardwright::gui {

/// How some files stood at one time: which there were, and their inodes, sizes and times.
class FileStamp {
public:
    FileStamp() = default;
    /// A folder stands for all below it. This does not look at the disk: `renewed` does.
    explicit FileStamp(std::vector<std::filesystem::path> paths);

    /// Of the same paths as they are now. Call it in a job.
    [[nodiscard]] FileStamp renewed() const;
    [[nodiscard]] bool is_like(const FileStamp& other) const { return digest_ == other.digest_; }

private:
    std::shared_ptr<const std::vector<std::filesystem::path>> paths_;
    std::uint64_t digest_ = 0;  ///< 0 until it is taken.
};

}  // namespace shardwright::gui
