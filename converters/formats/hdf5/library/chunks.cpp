#include "converters/formats/hdf5/library/chunks.h"

#include <algorithm>
#include <array>

#include "converters/formats/hdf5/chunked_source.h"
#include "converters/formats/hdf5/filters.h"
#include "converters/formats/hdf5/library/driver.h"
#include "converters/formats/hdf5/library/probe.h"
#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/tensor/index_at.h"

namespace shardwright::hdf5 {
namespace {

struct ListedFilter {
    H5Z_filter_t id;
    unsigned first_parameter;
    std::string name;
};

std::vector<ListedFilter> listed_filters(hid_t properties) {
    std::vector<ListedFilter> filters;
    for (int i = 0; i < checked(H5Pget_nfilters(properties)); ++i) {
        unsigned parameter = 0;
        std::size_t count = 1;
        std::array<char, 64> name{};
        const H5Z_filter_t id =
            checked(H5Pget_filter2(properties, i, nullptr, &count, &parameter, name.size(), name.data(), nullptr));
        filters.push_back({id, parameter, name.data()});
    }
    return filters;
}

/// Nothing if only the library can undo them.
std::optional<std::vector<Filter>> own_filters(hid_t properties, std::int64_t width) {
    std::vector<Filter> filters;
    for (const ListedFilter& listed : listed_filters(properties)) {
        const bool is_compressed = std::ranges::count(filters, Filter::Kind::deflate, &Filter::kind) > 0;
        if (listed.id == H5Z_FILTER_DEFLATE && !is_compressed) {
            filters.push_back({Filter::Kind::deflate});
        } else if (listed.id == H5Z_FILTER_SHUFFLE && listed.first_parameter == width) {
            filters.push_back({Filter::Kind::shuffle, width});
        } else if (listed.id == H5Z_FILTER_FLETCHER32) {
            filters.push_back({Filter::Kind::fletcher32});
        } else {
            return std::nullopt;
        }
    }
    return filters;
}

/// Opens the chunks of one dataset.
struct Chunks {
    struct Stored {
        ByteRange bytes;
        std::uint32_t skipped_filters;  ///< A bit for each.
    };

    SharedFile file;
    std::string path;
    ChunkGrid grid;
    std::optional<std::vector<Filter>> filters;
    bool has_unfiltered_edges;
    std::string fill;

    [[nodiscard]] std::int64_t chunk_bytes() const { return volume(grid.chunk) * grid.width; }

    /// Nothing if the chunk was never written.
    ///
    /// The library's own call for a chunk's address walks the whole index each time, which is quadratic over a dataset.
    /// Its raw read searches properly, so the driver notes where that goes.
    [[nodiscard]] std::optional<Stored> find(const Dims& origin) const {
        const Lock lock;
        const hid_t id = file->keep_open(path);
        const std::vector<hsize_t> corner(origin.begin(), origin.end());
        hsize_t size = 0;
        if (H5Dget_chunk_storage_size(id, corner.data(), &size) < 0) {
            if (last_reason() != "chunk storage is not allocated") throw_last_error();
            return std::nullopt;
        }
        if (size == 0) return std::nullopt;
        Stored stored{{file->source(), 0, static_cast<std::int64_t>(size)}, 0};
        file->source()->require(0, stored.bytes.length);
        // Its pages are never touched, so it takes no memory.
        const auto buffer = std::make_unique_for_overwrite<std::byte[]>(size);
        const auto read = [&] {
            checked(H5Dread_chunk(id, H5P_DEFAULT, corner.data(), &stored.skipped_filters, buffer.get()));
        };
        stored.bytes.offset = offset_read_by(read, buffer.get());
        file->source()->require(stored.bytes.offset, stored.bytes.length);
        return stored;
    }

    [[nodiscard]] Box part_inside(const Dims& origin) const {
        Box box{origin, grid.chunk};
        for (std::size_t axis = 0; axis < box.axes(); ++axis) {
            box.shape[axis] = std::min(box.shape[axis], grid.shape[axis] - origin[axis]);
        }
        return box;
    }

    [[nodiscard]] std::string read_by_library(const Dims& origin) const {
        const Dims inside = part_inside(origin).shape;
        const std::vector<hsize_t> start(origin.begin(), origin.end());
        const std::vector<hsize_t> count(inside.begin(), inside.end());
        const std::vector<hsize_t> extents(grid.chunk.begin(), grid.chunk.end());
        const std::vector<hsize_t> zeros(origin.size(), 0);
        std::string bytes(static_cast<std::size_t>(chunk_bytes()), '\0');
        const Lock lock;
        const hid_t id = file->keep_open(path);
        const Handle from(H5Dget_space(id));
        const Handle to(H5Screate_simple(static_cast<int>(extents.size()), extents.data(), nullptr));
        checked(H5Sselect_hyperslab(from, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
        checked(H5Sselect_hyperslab(to, H5S_SELECT_SET, zeros.data(), nullptr, count.data(), nullptr));
        checked(H5Dread(id, Handle(H5Dget_type(id)), to, from, H5P_DEFAULT, bytes.data()));
        return bytes;
    }

    SharedSource operator()(const Dims& origin) const {
        const ByteSource& source = *file->source();
        const Box inside = part_inside(origin);
        const std::string label = fmt::format("the chunk {} of {}", format_box(inside), source.label());
        const std::optional<Stored> stored = in_context(source.label(), [&] { return find(origin); });
        if (!stored && fill.empty()) throw Error(ErrorKind::damaged, "{} is not in the file's index", label);
        if (!stored) return filled_source(source, fill, chunk_bytes());
        if (!filters) {
            return memory_source(in_context(label, [&] { return read_by_library(origin); }), source.name(), label);
        }
        std::vector<Filter> applied;
        const bool is_raw = has_unfiltered_edges && inside.shape != grid.chunk;
        for (std::size_t i = 0; i < filters->size() && !is_raw; ++i) {
            if ((stored->skipped_filters >> i & 1) == 0) applied.push_back((*filters)[i]);
        }
        return unfiltered(range_source(stored->bytes, source.name(), label), applied, chunk_bytes());
    }
};

/// The library decodes a chunk whole, and the result is kept whole, so such chunks must be small.
void require_small_chunks(const Chunks& chunks, hid_t properties) {
    if (chunks.chunk_bytes() <= small_chunk_bytes) return;
    std::vector<std::string> names;
    for (const ListedFilter& filter : listed_filters(properties)) names.push_back(printable(filter.name));
    throw Error(ErrorKind::unsupported, "its chunks have {}, and the limit with its filters ({}) is {}",
                format_bytes(chunks.chunk_bytes()), join(names, ", "), format_bytes(small_chunk_bytes));
}

Dims origin_of_chunk(const Chunks& chunks, const Dims& counts, std::int64_t number) {
    Dims origin = index_at(Box::whole(counts), number);
    std::ranges::transform(origin, chunks.grid.chunk, origin.begin(), std::multiplies());
    return origin;
}

/// Throws if a truncated file has lost a chunk, or if that cannot be told in good time.
void find_every_chunk(const Chunks& chunks, const Dims& counts, std::int64_t written) {
    constexpr std::int64_t max_unwritten = 1 << 20;
    if (volume(counts) - written > max_unwritten) throw Error(ErrorKind::damaged, "{}", chunks.file->truncation());
    for (std::int64_t number = 0; number < volume(counts); ++number) {
        std::ignore = chunks.find(origin_of_chunk(chunks, counts, number));
    }
}

/// The library is asked for chunks only when they are read, so a probe tries the first few. Damage to the dataset's
/// header or to the root of its index then shows in the child.
void try_first_chunks(const Chunks& chunks, const Dims& counts) {
    constexpr std::int64_t most_tried = 16;
    for (std::int64_t number = 0; number < std::min(volume(counts), chunks.filters ? 1 : most_tried); ++number) {
        try {
            const Dims origin = origin_of_chunk(chunks, counts, number);
            if (chunks.find(origin) && !chunks.filters) std::ignore = chunks.read_by_library(origin);
        } catch (const Error&) {
            continue;  // The parent meets it only when it reads, and so goes on from here.
        }
    }
}

}  // namespace

void require_known_filters(hid_t properties) {
    for (const ListedFilter& filter : listed_filters(properties)) {
        // Asking about any higher number would make the library search for a plug-in and load it.
        if (filter.id > 0 && filter.id <= H5Z_FILTER_SCALEOFFSET && H5Zfilter_avail(filter.id) > 0) continue;
        throw Error(
            ErrorKind::unsupported,
            "it is compressed with the filter '{}' (number {}), which is not part of libhdf5. Save it with gzip "
            "or without compression",
            printable(filter.name), filter.id);
    }
}

SharedSource chunked_elements(Dataset& dataset, hid_t id, hid_t properties, const std::string& fill) {
    require_known_filters(properties);
    std::vector<hsize_t> extents(dataset.shape.size());
    const int axes = checked(H5Pget_chunk(properties, static_cast<int>(extents.size()), extents.data()));
    const ChunkGrid grid{dataset.shape, to_dims(extents), width_of(dataset.type.dtype)};
    if (axes == 0 || axes != std::ssize(extents) || checked_byte_count(grid.chunk, grid.width) == 0) {
        throw Error(ErrorKind::damaged, "its chunks do not fit its shape {}", format_shape(dataset.shape));
    }
    unsigned options = 0;
    checked(H5Pget_chunk_opts(properties, &options));
    const bool has_unfiltered_edges = (options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS) != 0;
    Chunks chunks{dataset.file, dataset.path, grid, own_filters(properties, grid.width), has_unfiltered_edges, fill};
    if (!chunks.filters) require_small_chunks(chunks, properties);

    const Dims counts = grid.counts();
    hsize_t written = 0;
    checked(H5Dget_num_chunks(id, Handle(H5Dget_space(id)), &written));
    dataset.has_unwritten_parts = std::cmp_less(written, volume(counts));
    // Then only a damaged index can fail to find a chunk.
    if (!dataset.has_unwritten_parts) chunks.fill.clear();
    if (!dataset.file->truncation().empty() && written > 0) {
        find_every_chunk(chunks, counts, static_cast<std::int64_t>(written));
    }
    if (is_probing()) try_first_chunks(chunks, counts);
    return chunked_source(*dataset.file->source(), grid, std::move(chunks));
}

}  // namespace shardwright::hdf5
