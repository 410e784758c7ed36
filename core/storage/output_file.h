#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "core/storage/posix_file.h"

namespace shardwright {

/// A new file of a known size, written at any position from any thread. What is never written reads as zeros.
class OutputFile {
public:
    /// Creates `path`, which must not exist. Errors call the file `label`.
    OutputFile(const std::filesystem::path& path, std::string label, std::int64_t size);

    void write(std::int64_t offset, std::span<const std::byte> bytes) const;
    void write(std::int64_t offset, std::string_view bytes) const { write(offset, std::as_bytes(std::span(bytes))); }

    /// Returns when all that was written is on the disk.
    void sync() const;

    /// Asks the system to forget its cached copy, so that the next read comes from the disk.
    void drop_cache() const;

private:
    PooledFile file_;
    std::string label_;
    std::int64_t size_;
};

}  // namespace shardwright
