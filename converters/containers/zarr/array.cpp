#include "converters/containers/zarr/array.h"

#include <algorithm>

#include "converters/containers/file_part.h"
#include "converters/containers/zarr/chunk_locator.h"
#include "core/base/checked.h"
#include "core/checkpoint/stored_tensor.h"

namespace shardwright::zarr {
namespace {

/// Every chunk takes memory, stored or not, and a few digits in the metadata could ask for any number.
constexpr std::int64_t max_chunks = 1 << 20;

SharedSource find_metadata(const Store& store, const std::string& name) {
    const SharedSource file = store.find(path_in(name, version_2_name));
    return file ? file : store.find(path_in(name, version_3_name));
}

Dims grid_of(Dims shape, const Dims& step) {
    std::ranges::transform(shape, step, shape.begin(), divide_up);
    return shape;
}

/// Cuts `region` into boxes of the shape `step`, or less at its edges. Visits them in C order, with their indices.
void for_each_cell(const Box& region, const Dims& step, const std::function<void(const Dims&, Box)>& visit) {
    const Dims grid = grid_of(region.shape, step);
    Dims cell(grid.size());
    for (std::int64_t number = 0; number < volume(grid); ++number) {
        Box box = region;
        std::int64_t rest = number;
        for (std::size_t axis = grid.size(); axis-- > 0; rest /= grid[axis]) {
            cell[axis] = rest % grid[axis];
            box.origin[axis] += cell[axis] * step[axis];
            box.shape[axis] = std::min(step[axis], region.end(axis) - box.origin[axis]);
        }
        visit(cell, std::move(box));
    }
}

/// Tells `locator` where the file `name` is. Returns the stretch that must exist if the file is sound.
ByteRange add_file(const Store& store, const std::string& name, ChunkLocator& locator, Array& array) {
    ByteRange place;
    if (const SharedSource file = store.find(name)) {
        array.files.push_back(file);
        place = FilePart::place_of(file);
    } else if (const SharedSource zeros = locator.filling(store.label(name))) {
        ++array.files_of_zeros;
        locator.add_file({zeros});
        return {zeros};
    } else {
        place = {store.open_or_placeholder(name)};
    }
    locator.add_file(place);
    place.length = std::max(place.length, locator.least_file_bytes());
    return place;
}

}  // namespace

std::string path_in(const std::string& folder, const std::string& name) {
    return folder.empty() || folder.ends_with('/') ? folder + name : folder + "/" + name;
}

bool has_array(const Store& store, const std::string& name) {
    return find_metadata(store, name) != nullptr;
}

Array open_array(const Store& store, const std::string& name, AbsentChunk absent) {
    const SharedSource file = find_metadata(store, name);
    if (!file) {
        throw Error(ErrorKind::damaged,
                    "{} is missing, and there is no {} either. Did a copy leave hidden files behind?",
                    store.label(path_in(name, version_2_name)), version_3_name);
    }
    const auto locator =
        in_context(file->label(), [&] { return std::make_shared<ChunkLocator>(read_metadata(*file), absent); });
    const Metadata& metadata = locator->metadata();
    if (const std::int64_t count = volume(grid_of(metadata.shape, metadata.chunk_shape)); count > max_chunks) {
        throw Error(ErrorKind::unsupported, "{}: it has {} chunks, and the limit is {}", file->label(), count,
                    max_chunks);
    }

    Array array{{{name, {}}, metadata.dtype, metadata.shape, nullptr, {}}, {file}};
    std::vector<Shard> shards;
    for_each_cell(Box::whole(metadata.shape), metadata.file_shape, [&](const Dims& cell, const Box& region) {
        const ByteRange needed = add_file(store, path_in(name, metadata.file_name(cell)), *locator, array);
        for_each_cell(region, metadata.chunk_shape, [&](const Dims& /*cell*/, Box box) {
            shards.push_back({std::move(box), needed.source, unknown_rank, needed.offset, needed.length});
        });
    });
    array.tensor.source = std::make_shared<StoredTensor>(
        metadata.dtype, metadata.shape, std::move(shards),
        [locator](const Shard& shard, std::size_t /*index*/) { return locator->locate(shard.box); });
    return array;
}

}  // namespace shardwright::zarr
