#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "core/storage/local/posix_file.h"

namespace shardwright {

/// What tells a file's content from an earlier or later one's, or a folder from another of its name, without reading.
class FileVersion {
public:
    /// Links are followed. Nothing if there is no such entry.
    [[nodiscard]] static std::optional<FileVersion> at(const std::filesystem::path& path);
    [[nodiscard]] static FileVersion of(const Descriptor& descriptor, const std::string& label);

    [[nodiscard]] bool is_file() const { return is_file_; }
    [[nodiscard]] std::int64_t size() const { return size_; }

    /// A folder stays the same when its entries change. A file stays the same through chmod, a new hard link, or a
    /// recall from tape, and therefore also if it is rewritten in place and given back its size and its time.
    [[nodiscard]] bool is_same_as(const FileVersion& other) const;

    /// Differs if anything does that the system tells of the entry, even only its mode.
    [[nodiscard]] std::string text() const;

private:
    explicit FileVersion(const struct statx& status);

    bool is_file_;
    std::int64_t size_;
    std::uint64_t inode_;
    /// In nanoseconds, modulo 2^64. The first is 0 where the file system does not keep it.
    std::uint64_t born_;
    std::uint64_t modified_;
    std::uint64_t status_changed_;
};

}  // namespace shardwright
