#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

namespace shardwright::hdf5 {

/// A file in memory that keeps only what was written to it: its structure, around the holes for its elements.
struct FileImage {
    std::int64_t size = 0;
    /// By offset. They do not overlap.
    std::map<std::int64_t, std::string> stretches;

    void write(std::int64_t offset, std::string_view bytes);
    /// Holes read as zeros.
    void read(std::int64_t offset, std::span<char> bytes) const;
    /// Makes a hole.
    void erase(std::int64_t offset, std::int64_t length);
};

}  // namespace shardwright::hdf5
