#include "converters/containers/zarr/chunk_locator.h"

#include <algorithm>
#include <array>

#include "converters/containers/compressed.h"
#include "converters/containers/crc32c.h"
#include "core/base/checked.h"
#include "core/base/little_endian.h"
#include "core/base/units.h"

namespace shardwright::zarr {
namespace {

/// A row of a table is an offset and a length. Both have all bits set for an absent chunk.
constexpr std::int64_t row_bytes = 2 * sizeof(std::int64_t);
constexpr std::int64_t absent_mark = -1;
constexpr std::int64_t checksum_bytes = sizeof(std::uint32_t);
constexpr std::int64_t max_table_bytes = 64 * mebibyte;
/// zstd's magic number, shortest header and one block's header. No other codec needs less for one byte.
constexpr std::int64_t least_compressed_bytes = 9;

class Zeros final : public ByteSource {
public:
    Zeros(std::int64_t size, bool is_among_compressed)
        : ByteSource("(not stored: zeros)", "a chunk of zeros"), size_(size), is_sequential_(is_among_compressed) {}

    [[nodiscard]] std::int64_t size() const override { return size_; }
    /// A tensor's first shard tells the engine how to read all of them.
    [[nodiscard]] bool is_sequential() const override { return is_sequential_; }

private:
    void read_within(std::int64_t /*offset*/, std::span<std::byte> into) const override {
        std::ranges::fill(into, std::byte{0});
    }

    std::int64_t size_;
    bool is_sequential_;
};

std::string table_label(const ByteRange& file) {
    return fmt::format("{}: the table of the chunks in the {} bytes from byte {}", file.source->label(), file.length,
                       file.offset);
}

}  // namespace

ChunkLocator::ChunkLocator(Metadata metadata, AbsentChunk absent)
    : metadata_(std::move(metadata)),
      absent_(absent),
      chunk_bytes_(volume(metadata_.chunk_shape) * width_of(metadata_.dtype)),
      zeros_(std::make_shared<Zeros>(chunk_bytes_, metadata_.codec.has_value())) {
    if (!metadata_.table) return;
    const std::int64_t rows = volume(metadata_.file_shape) / volume(metadata_.chunk_shape);
    if (rows > max_table_bytes / row_bytes) {
        throw Error(ErrorKind::unsupported, "{} chunks in one file are too many", rows);
    }
    table_bytes_ = rows * row_bytes + (metadata_.table->has_checksum ? checksum_bytes : 0);
}

std::int64_t ChunkLocator::least_file_bytes() const {
    const std::int64_t least_chunk = metadata_.codec ? least_compressed_bytes : chunk_bytes_;
    return checked_add(table_bytes_, metadata_.table && absent_ == AbsentChunk::is_fill_value ? 0 : least_chunk);
}

SharedSource ChunkLocator::filling(const std::string& label) const {
    if (absent_ == AbsentChunk::is_damage || metadata_.fill_value.empty()) return nullptr;
    if (metadata_.is_fill_zero) return zeros_;
    throw Error(ErrorKind::unsupported, "{} is absent, and the fill value {} is not supported, only zero", label,
                metadata_.fill_value);
}

StoredArray ChunkLocator::locate(const Box& box) const {
    std::int64_t file = 0;
    std::int64_t number = 0;
    for (std::size_t axis = 0; axis < box.axes(); ++axis) {
        const std::int64_t file_extent = metadata_.file_shape[axis];
        const std::int64_t chunk_extent = metadata_.chunk_shape[axis];
        file = file * divide_up(metadata_.shape[axis], file_extent) + box.origin[axis] / file_extent;
        number = number * (file_extent / chunk_extent) + box.origin[axis] % file_extent / chunk_extent;
    }
    const ByteRange& place = files_[file];
    StoredArray array{ByteRange::all_of(zeros_), 0, c_strides(metadata_.chunk_shape), {metadata_.is_big_endian}};
    if (place.source == zeros_) return array;

    place.source->require(place.offset, place.length);
    if (const std::optional<ByteRange> encoded = look_up(file, number)) {
        array.record = decoded(*encoded, box);
        return array;
    }
    const std::string label = fmt::format("{}: the chunk {}", place.source->label(), format_box(box));
    if (!filling(label)) throw Error(ErrorKind::damaged, "{} is missing", label);
    return array;
}

std::optional<ByteRange> ChunkLocator::look_up(std::size_t file, std::int64_t number) const {
    const ByteRange& place = files_[file];
    if (!metadata_.table) return place;
    const std::shared_ptr<const std::string> table = table_of(file);
    const auto [offset, length] = load<std::array<std::int64_t, 2>>(table->data() + number * row_bytes);
    if (offset == absent_mark && length == absent_mark) return std::nullopt;
    if (!fits(offset, length, place.length)) throw Error(ErrorKind::damaged, "{} points outside", table_label(place));
    return ByteRange{place.source, place.offset + offset, length};
}

std::shared_ptr<const std::string> ChunkLocator::table_of(std::size_t file) const {
    const std::scoped_lock lock(mutex_);
    if (const auto known = tables_.find(file); known != tables_.end()) return known->second;
    const ByteRange& place = files_[file];
    if (place.length < table_bytes_) throw Error(ErrorKind::damaged, "{} is truncated", table_label(place));
    const ChunkTable form = metadata_.table.value_or(ChunkTable());
    const std::int64_t begin = form.is_at_end ? place.length - table_bytes_ : 0;
    auto table = std::make_shared<const std::string>(place.source->read(place.offset + begin, table_bytes_));
    if (form.has_checksum) std::ignore = without_crc32c(*table, table_label(place));
    if (metadata_.file_shape != metadata_.chunk_shape) tables_[file] = table;
    return table;
}

ByteRange ChunkLocator::decoded(const ByteRange& encoded, const Box& box) const {
    if (metadata_.codec) {
        const std::int64_t used = span_of(box.shape, c_strides(metadata_.chunk_shape)) * width_of(metadata_.dtype);
        return ByteRange::all_of(decoded_source(*metadata_.codec, encoded, chunk_bytes_, used));
    }
    if (encoded.length == chunk_bytes_) return encoded;
    throw Error(ErrorKind::damaged, "{}: the chunk {} has {} bytes, but {} {} takes {}", encoded.source->label(),
                format_box(box), encoded.length, name_of(metadata_.dtype), format_shape(metadata_.chunk_shape),
                chunk_bytes_);
}

}  // namespace shardwright::zarr
