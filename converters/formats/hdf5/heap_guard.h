#pragma once

#include <set>

#include "core/storage/byte_source.h"

namespace shardwright::hdf5 {

/// Stands between libhdf5 and the global heaps of one file, which hold its strings and the mappings of its virtual
/// datasets. A heap has no checksum, and libhdf5 1.10 trusts the sizes in it, so one wrong byte there can make the
/// library crash or loop for ever.
class HeapGuard {
public:
    /// `bytes` were read at `offset` of `file`, and may be of a heap. Throws if they start one whose objects do not fit
    /// into it. A mapping has a checksum, but the library decodes it first; if that fails, the mapping gets a version
    /// number in `bytes` that the library refuses.
    void screen(const ByteSource& file, std::int64_t offset, std::span<std::byte> bytes);

private:
    void check_heap(const ByteSource& file, std::int64_t offset);

    /// Of the sizes in this file, once it is needed.
    std::size_t size_width_ = 0;
    /// By their places in the file. They are kept because the library reads a large heap in two parts.
    std::set<std::int64_t> unsound_mappings_;
};

}  // namespace shardwright::hdf5
