#pragma once

#include <functional>

#include "core/storage/byte_source.h"
#include "core/tensor/box.h"

namespace shardwright::hdf5 {

struct ChunkGrid {
    Dims shape;  ///< At least one axis, and no empty one.
    Dims chunk;  ///< Chunks at the edges have this shape too, and reach beyond the dataset.
    std::int64_t width;

    /// How many chunks there are along each axis.
    [[nodiscard]] Dims counts() const;
};

/// Gives the decoded bytes of the chunk that starts at the element `origin`. Called from any thread.
using ChunkOpener = std::function<SharedSource(const Dims& origin)>;

/// A chunked dataset as if it were contiguous. Memory depends neither on its size nor on its chunks'; if the chunks
/// that lie side by side are more than the cache holds, each is decoded several times instead.
[[nodiscard]] SharedSource chunked_source(const ByteSource& file, ChunkGrid grid, ChunkOpener open);

/// `size` bytes that repeat `element`.
[[nodiscard]] SharedSource filled_source(const ByteSource& file, std::string element, std::int64_t size);

}  // namespace shardwright::hdf5
