#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/storage/byte_source.h"

namespace shardwright {

/// Reads ranges that are about to be needed, with one call for each run of neighbours. For as long as it exists, its
/// thread's reads inside those ranges are served from memory, whichever reader makes them.
///
/// It never guesses: nothing is read but the ranges, and the padding that aligns one after another.
class ReadAhead {
public:
    /// Takes at most `max_bytes`. What does not fit or cannot be read is left to the reads themselves.
    ReadAhead(std::vector<ByteRange> ranges, std::int64_t max_bytes);
    ReadAhead(const ReadAhead&) = delete;
    ReadAhead& operator=(const ReadAhead&) = delete;
    ~ReadAhead();

    /// Fills as much of the start of `into` as the calling thread holds, and returns how much that is.
    [[nodiscard]] static std::size_t serve(const ByteSource& source, std::int64_t offset, std::span<std::byte> into);

private:
    struct Block {
        ByteRange range;
        const std::byte* bytes;
    };

    const ReadAhead* outer_;
    std::unique_ptr<std::byte[]> memory_;
    std::vector<Block> blocks_;  ///< In order. None overlap.
};

}  // namespace shardwright
