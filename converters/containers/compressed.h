#pragma once

#include <cstdint>

#include "core/storage/byte_source.h"

/// Compressed streams as ByteSources. A stream can only be decoded from its start, so reading on from the last
/// position is cheap and going back is not. Memory depends neither on a stream's length nor on the number of streams.
///
/// Decoders wait between reads in a pool of fixed size. When more streams are read in turn than it holds, some of them
/// are decoded to a Spill instead, so the time stays linear.
namespace shardwright {

enum class Codec : std::uint8_t {
    zstd,
    deflate,  ///< Raw, as in a zip file.
    gzip,     ///< Or zlib, which is the same with another header.
    blosc,
};

/// zstd frames need not state their size, so this decodes all of them once to learn it. It gives up on a stream that
/// goes far beyond the `promised` bytes, and beyond what any real data would expand to.
[[nodiscard]] SharedSource unsized_zstd_source(const ByteRange& compressed, std::int64_t promised = 0);

/// The first `wanted` bytes of a stream that must decode to exactly `size`. It reads nothing until it is asked.
/// Reading the last wanted byte checks the stream's length, and its checksum if it has one.
[[nodiscard]] SharedSource decoded_source(Codec codec, const ByteRange& compressed, std::int64_t size,
                                          std::int64_t wanted);

/// A raw deflate stream, as in a zip file, that decodes to `size` bytes.
[[nodiscard]] SharedSource deflate_source(const ByteRange& compressed, std::int64_t size);

}  // namespace shardwright
