#pragma once

#include <span>

#include "core/base/units.h"
#include "core/storage/byte_source.h"

/// HDF5's common filters, undone here and not by libhdf5, which would hold its one lock and the whole chunk meanwhile.
namespace shardwright::hdf5 {

/// A chunk up to this size is inflated at once, and a larger one as a stream.
inline constexpr std::int64_t small_chunk_bytes = 4 * mebibyte;

struct Filter {
    enum class Kind : std::uint8_t { deflate, shuffle, fletcher32 };

    Kind kind;
    std::int64_t width = 1;  ///< Of the elements that were shuffled.
};

/// The `size` bytes that went through `filters`, in that order, to become `stored`. At most one filter may be deflate.
/// The checksums are verified before this returns.
[[nodiscard]] SharedSource unfiltered(SharedSource stored, std::span<const Filter> filters, std::int64_t size);

}  // namespace shardwright::hdf5
