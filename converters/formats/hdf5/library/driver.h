#pragma once

#include <functional>
#include <optional>

#include "converters/formats/hdf5/library/handle.h"
#include "core/storage/byte_source.h"

/// A file driver that lets libhdf5 read a ByteSource. The library can open nothing else through it, so no link or
/// virtual dataset makes it look for files by itself.
namespace shardwright::hdf5 {

struct OpenedFile {
    Handle id;
    /// The size that the superblock records. A file with fewer bytes opens, and only reads beyond its end fail.
    std::int64_t recorded_size;
};

[[nodiscard]] OpenedFile open_with_driver(const SharedSource& source);

/// Runs `read`, a library call that reads one stretch of a file straight into `buffer`, and returns where that stretch
/// starts. The buffer is not touched.
[[nodiscard]] std::int64_t offset_read_by(const std::function<void()>& read, const void* buffer);

}  // namespace shardwright::hdf5
