#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <memory>
#include <mutex>
#include <string_view>

#include "core/base/error.h"

namespace shardwright {

/// "cannot `action` `path`: " and the system's words for `code`.
[[nodiscard]] Error system_error(std::string_view action, const std::filesystem::path& path, int code);

/// Returns when the names in `folder` are on the disk.
void sync_folder(const std::filesystem::path& folder);

/// Removes a file, or a folder with all in it, if it is there.
void remove_tree(const std::filesystem::path& path);

/// Owns an open file descriptor.
class Descriptor {
public:
    /// A file that `flags` create gets the permissions of the umask.
    Descriptor(const std::filesystem::path& path, int flags);
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor();

    [[nodiscard]] int get() const { return number_; }

private:
    int number_;
};

/// An existing file that is opened on demand. The process keeps a bounded number of them open, so a checkpoint may
/// have more files than `ulimit -n` allows.
class PooledFile {
public:
    PooledFile(std::filesystem::path path, int flags) : path_(std::move(path)), flags_(flags) {}
    PooledFile(const PooledFile&) = delete;
    PooledFile& operator=(const PooledFile&) = delete;
    ~PooledFile();

    [[nodiscard]] const std::filesystem::path& path() const { return path_; }

    /// The descriptor stays open for as long as the result is held.
    [[nodiscard]] std::shared_ptr<const Descriptor> open() const;

private:
    std::filesystem::path path_;
    int flags_;
    mutable std::mutex mutex_;
    mutable std::weak_ptr<const Descriptor> descriptor_;
};

}  // namespace shardwright
