#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "core/storage/local/posix_file.h"
#include "core/storage/local/written_edges.h"

namespace shardwright {

/// A new file of a known size, written at any position from any thread. What is never written reads as zeros.
class OutputFile {
public:
    /// Creates `path`, which must not exist. Errors call the file `label`.
    OutputFile(const std::filesystem::path& path, std::string label, std::int64_t size);

    /// A file that other processes write too. Whichever first writes to it creates it, with the folders below `root`.
    struct Shared {
        std::filesystem::path root;
        /// If set, it is told of every write, and must outlive the file.
        WrittenEdges* edges = nullptr;
    };
    OutputFile(const std::filesystem::path& path, std::string label, std::int64_t size, Shared shared);

    /// Makes a shared file, if this process has not yet.
    void create() const;
    /// For a shared file: whether it is there in its full size, and has these bytes.
    [[nodiscard]] bool holds(std::span<const ByteAt> bytes) const;

    void write(std::int64_t offset, std::span<const std::byte> bytes) const;
    void write(std::int64_t offset, std::string_view bytes) const { write(offset, std::as_bytes(std::span(bytes))); }

    /// Returns when all that this process wrote is on the disk.
    void sync() const;

    /// Asks the system to forget its cached copy, so that the next read comes from the disk.
    void drop_cache() const;

private:
    void create(int flags) const;

    PooledFile file_;
    std::string label_;
    std::int64_t size_;
    Shared shared_;
    mutable std::mutex creation_;
    mutable std::atomic<bool> is_created_ = false;
};

}  // namespace shardwright
