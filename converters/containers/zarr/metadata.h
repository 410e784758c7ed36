#pragma once

#include <optional>
#include <string>

#include "converters/containers/compressed.h"
#include "core/storage/byte_source.h"
#include "core/tensor/box.h"
#include "core/tensor/dtype.h"

namespace shardwright::zarr {

inline constexpr const char* version_2_name = ".zarray";
inline constexpr const char* version_3_name = "zarr.json";

/// How zarr 3's sharding codec says where the chunks are in a file.
struct ChunkTable {
    bool is_at_end = true;
    bool has_checksum = false;
};

/// What `.zarray` or `zarr.json` says about an array.
struct Metadata {
    DType dtype = DType::float32;
    bool is_big_endian = false;
    Dims shape;

    /// Of what is encoded as one. A chunk at the edge of the array is stored in full too.
    Dims chunk_shape;
    std::optional<Codec> codec;
    /// Of what one file holds. Without a table, that is one chunk.
    Dims file_shape;
    std::optional<ChunkTable> table;

    /// A file's name is these two and its place in the grid: "c/1/0", or "1.0" with no prefix.
    std::string name_prefix;
    std::string separator;

    /// As Python shows it. Empty if there is none.
    std::string fill_value;
    bool is_fill_zero = false;

    /// The name of the file at `cell` in the grid of files, relative to the array.
    [[nodiscard]] std::string file_name(const Dims& cell) const;
};

/// Reads either version. Throws, naming it, for a dtype, codec, filter or order that we cannot decode.
[[nodiscard]] Metadata read_metadata(const ByteSource& file);

}  // namespace shardwright::zarr
