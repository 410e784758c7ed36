#pragma once

#include <map>
#include <mutex>

#include "converters/containers/zarr/array.h"
#include "converters/containers/zarr/metadata.h"

namespace shardwright::zarr {

/// Finds the elements of an array's chunks in its files. `locate` may be called from any thread.
class ChunkLocator {
public:
    ChunkLocator(Metadata metadata, AbsentChunk absent);

    [[nodiscard]] const Metadata& metadata() const { return metadata_; }

    /// The fewest bytes that a sound file has.
    [[nodiscard]] std::int64_t least_file_bytes() const;

    /// What stands for the absent chunk `label`: zeros, or null if its absence is damage. Throws for another fill
    /// value.
    [[nodiscard]] SharedSource filling(const std::string& label) const;

    /// Says where the next file in the C order of the grid is.
    void add_file(ByteRange place) { files_.push_back(std::move(place)); }

    /// `box` is a chunk, cut to the array.
    [[nodiscard]] StoredArray locate(const Box& box) const;

private:
    /// The encoded chunk `number` in the file `file`, unless its table says that it is absent.
    [[nodiscard]] std::optional<ByteRange> look_up(std::size_t file, std::int64_t number) const;
    [[nodiscard]] std::shared_ptr<const std::string> table_of(std::size_t file) const;
    [[nodiscard]] ByteRange decoded(const ByteRange& encoded, const Box& box) const;

    Metadata metadata_;
    AbsentChunk absent_;
    std::int64_t chunk_bytes_;
    std::int64_t table_bytes_ = 0;
    SharedSource zeros_;
    std::vector<ByteRange> files_;

    mutable std::mutex mutex_;
    mutable std::map<std::size_t, std::shared_ptr<const std::string>> tables_;
};

}  // namespace shardwright::zarr
