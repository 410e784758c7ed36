#include "converters/formats/hdf5/chunked_source.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <list>
#include <mutex>

#include "converters/formats/hdf5/filters.h"
#include "converters/formats/hdf5/page_cache.h"
#include "core/base/checked.h"
#include "core/tensor/index_at.h"
#include "core/tensor/stretch.h"

namespace shardwright::hdf5 {
namespace {

/// Moves `index` to the start of the next row of `box`. Returns false after the last row.
bool next_row(Dims& index, const Box& box) {
    for (std::size_t axis = box.axes() - 1; axis-- > 0;) {
        if (++index[axis] < box.end(axis)) return true;
        index[axis] = box.origin[axis];
    }
    return false;
}

/// How much of a chunk to keep at a time, so that reading in C order decodes each chunk as seldom as the cache allows.
///
/// While the indexes before some axis are fixed, the reader cycles through the chunks that lie side by side after that
/// axis, and needs one slab of each. Either the slabs all fit, or they are kept in parts.
std::int64_t best_page_bytes(const ChunkGrid& grid) {
    constexpr std::int64_t least_bytes = 256;
    const Dims side_by_side = c_strides(grid.counts());
    std::int64_t slab = volume(grid.chunk) * grid.width;
    std::int64_t best = 0;
    for (std::size_t axis = 0; axis < grid.chunk.size(); slab /= grid.chunk[axis++]) {
        const std::int64_t room = std::max(cache_share_bytes / side_by_side[axis], least_bytes);
        best = std::max(best, divide_up(slab, divide_up(slab, room)));
    }
    return std::min(best, small_chunk_bytes);
}

class ChunkedSource final : public ByteSource {
public:
    ChunkedSource(const ByteSource& file, ChunkGrid grid, ChunkOpener open)
        : ByteSource(file.name(), file.label()),
          grid_(std::move(grid)),
          open_(std::move(open)),
          chunk_bytes_(checked_byte_count(grid_.chunk, grid_.width)),
          chunk_strides_(c_strides(grid_.chunk)),
          grid_strides_(c_strides(grid_.counts())),
          page_bytes_(best_page_bytes(grid_)) {}

    [[nodiscard]] std::int64_t size() const override { return volume(grid_.shape) * grid_.width; }
    [[nodiscard]] bool is_sequential() const override { return chunk_bytes_ > small_chunk_bytes; }

private:
    struct Chunk {
        Box box;
        std::int64_t number = 0;
    };

    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        const std::int64_t width = grid_.width;
        if (offset % width != 0 || std::ssize(into) % width != 0) {
            const std::int64_t begin = offset - offset % width;
            const std::string elements = read(begin, round_up(offset + std::ssize(into), width) - begin);
            std::memcpy(into.data(), elements.data() + (offset - begin), into.size());
            return;
        }
        for (std::int64_t first = offset / width; !into.empty();) {
            const Box box = stretch_at(Box::whole(grid_.shape), first, std::ssize(into) / width);
            read_box(box, into.data());
            first += volume(box.shape);
            into = into.subspan(volume(box.shape) * width);
        }
    }

    void read_box(const Box& box, std::byte* to) const {
        Box touched = box;
        for (std::size_t axis = 0; axis < box.axes(); ++axis) {
            touched.origin[axis] = box.origin[axis] / grid_.chunk[axis];
            touched.shape[axis] = divide_up(box.end(axis), grid_.chunk[axis]) - touched.origin[axis];
        }
        // Threads at neighbouring bands need the same chunks. Starting at different ones, they share the decoding.
        const std::int64_t count = volume(touched.shape);
        const std::int64_t start = count * (reads_++ * 5 % 16) / 16;
        for (std::int64_t i = 0; i < count; ++i) {
            Chunk chunk{{index_at(touched, (start + i) % count), grid_.chunk}};
            for (std::size_t axis = 0; axis < box.axes(); ++axis) {
                chunk.number += chunk.box.origin[axis] * grid_strides_[axis];
                chunk.box.origin[axis] *= grid_.chunk[axis];
            }
            copy_common_part(chunk, box, to);
        }
    }

    void copy_common_part(const Chunk& chunk, const Box& box, std::byte* to) const {
        const std::optional<Box> part = intersect(chunk.box, box);
        if (!part) return;
        const Dims box_strides = c_strides(box.shape);
        Page page;
        std::int64_t page_begin = 0;
        Dims row = part->origin;
        do {
            std::int64_t from = offset_of(row, chunk.box.origin, chunk_strides_) * grid_.width;
            const std::int64_t end = from + part->shape.back() * grid_.width;
            std::byte* target = to + offset_of(row, box.origin, box_strides) * grid_.width;
            while (from < end) {
                if (!page || from >= page_begin + std::ssize(*page)) {
                    page_begin = from - from % page_bytes_;
                    page = page_at(chunk, page_begin);
                }
                const std::int64_t length = std::min(end, page_begin + std::ssize(*page)) - from;
                target = std::copy_n(page->data() + (from - page_begin), length, target);
                from += length;
            }
        } while (next_row(row, *part));
    }

    [[nodiscard]] Page page_at(const Chunk& chunk, std::int64_t begin) const {
        return cached_page({identity_, chunk.number, begin}, std::min(page_bytes_, chunk_bytes_ - begin),
                           [&](std::span<std::byte> page) { opened(chunk)->read(begin, page); });
    }

    /// Large chunks stay open: they hold no data, and opening one costs a pass for its checksum.
    [[nodiscard]] SharedSource opened(const Chunk& chunk) const {
        constexpr std::size_t most_streams = 4096;
        if (!is_sequential()) return open_(chunk.box.origin);
        const std::scoped_lock lock(mutex_);
        const auto known = std::ranges::find(streams_, chunk.number, &Stream::first);
        if (known != streams_.end()) return known->second;
        if (streams_.size() == most_streams) streams_.pop_back();
        return streams_.emplace_front(chunk.number, open_(chunk.box.origin)).second;
    }

    using Stream = std::pair<std::int64_t, SharedSource>;

    static inline std::atomic<std::uint64_t> identities_ = 0;

    std::uint64_t identity_ = identities_++;
    ChunkGrid grid_;
    ChunkOpener open_;
    std::int64_t chunk_bytes_;
    Dims chunk_strides_;
    Dims grid_strides_;
    std::int64_t page_bytes_;
    mutable std::atomic<std::int64_t> reads_ = 0;
    mutable std::mutex mutex_;
    mutable std::list<Stream> streams_;
};

class FilledSource final : public ByteSource {
public:
    FilledSource(const ByteSource& file, std::string element, std::int64_t size)
        : ByteSource(file.name(), file.label()), element_(std::move(element)), size_(size) {}

    [[nodiscard]] std::int64_t size() const override { return size_; }

private:
    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        std::size_t done = std::min(element_.size(), into.size());
        for (std::size_t i = 0; i < done; ++i) {
            into[i] = static_cast<std::byte>(element_[(offset + i) % element_.size()]);
        }
        for (; done < into.size(); done *= 2) std::memcpy(&into[done], into.data(), std::min(done, into.size() - done));
    }

    std::string element_;
    std::int64_t size_;
};

}  // namespace

Dims ChunkGrid::counts() const {
    Dims result(shape.size());
    std::ranges::transform(shape, chunk, result.begin(), divide_up);
    return result;
}

SharedSource chunked_source(const ByteSource& file, ChunkGrid grid, ChunkOpener open) {
    return std::make_shared<ChunkedSource>(file, std::move(grid), std::move(open));
}

SharedSource filled_source(const ByteSource& file, std::string element, std::int64_t size) {
    return std::make_shared<FilledSource>(file, std::move(element), size);
}

}  // namespace shardwright::hdf5
