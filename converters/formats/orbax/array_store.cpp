#include "converters/formats/orbax/array_store.h"

#include <algorithm>

#include "converters/containers/ocdbt/database.h"
#include "converters/containers/zarr/array.h"
#include "converters/containers/zarr/metadata.h"
#include "converters/containers/zarr/new_array.h"
#include "core/base/checked.h"
#include "core/base/units.h"

namespace shardwright::orbax {
namespace {

/// Orbax's own limits. A host reads all of a chunk to get any part of it.
constexpr std::int64_t max_chunk_bytes = 400 * mebibyte;
constexpr std::int64_t max_file_bytes = 2 * gibibyte;

/// Every chunk is planned in memory, and a shape can be vast with no bytes behind it.
constexpr std::int64_t max_item_bytes = std::int64_t{1} << 50;

/// OCDBT's names are 32 hex digits. These are not random, since every rank must arrive at the same.
std::string data_file_name(int rank, std::size_t number) {
    return fmt::format("d/{:016x}{:016x}", rank, number);
}

Dims largest_extents(const std::vector<RankBox>& boxes, std::size_t axes) {
    Dims extents(axes, 1);
    for (const RankBox& part : boxes) {
        std::ranges::transform(extents, part.box.shape, extents.begin(), std::ranges::max);
    }
    return extents;
}

/// Visits the cells of the grid that `box` reaches into, each with the box of its chunk.
template <typename Visit>
void for_each_chunk(const Box& box, const Dims& chunk_shape, Visit visit) {
    Dims first(box.axes());
    std::ranges::transform(box.origin, chunk_shape, first.begin(), std::divides());
    for (Dims cell = first;;) {
        Box chunk{cell, chunk_shape};
        std::ranges::transform(cell, chunk_shape, chunk.origin.begin(), std::multiplies());
        visit(cell, chunk);
        std::size_t axis = box.axes();
        for (; axis > 0 && chunk.end(axis - 1) >= box.end(axis - 1); --axis) cell[axis - 1] = first[axis - 1];
        if (axis == 0) return;
        ++cell[axis - 1];
    }
}

}  // namespace

Dims ArrayStore::add_tensor(const std::string& name, const Tensor& tensor, std::size_t number,
                            const std::vector<RankBox>& boxes) {
    Chunks& chunks = stored_[tensor.source.get()];
    const bool is_tied = tensor.source && chunks.tensor != nullptr && chunks.tensor->dtype == tensor.dtype &&
                         chunks.tensor->shape == tensor.shape;
    if (!is_tied) chunks = plan_chunks(tensor, boxes, draft_.plan.tensors[number]);
    database_.add_inline(zarr::path_in(name, zarr::version_2_name),
                         zarr::version_2_text(tensor.dtype, tensor.shape, chunks.shape));
    for (const auto& [cell, place] : chunks.places) {
        database_.add_indirect(zarr::path_in(name, zarr::version_2_key(cell)), place.file.in_database, place.offset,
                               volume(chunks.shape) * width_of(tensor.dtype));
    }
    return chunks.shape;
}

ArrayStore::Chunks ArrayStore::plan_chunks(const Tensor& tensor, const std::vector<RankBox>& boxes,
                                           std::vector<PlannedShard>& shards) {
    if (tensor.byte_count() > max_item_bytes - planned_bytes_) {
        throw Error(ErrorKind::unsupported, "'{}' is {}, which brings its Orbax item to more than the limit of {}",
                    tensor.name, format_shape(tensor.shape), format_bytes(max_item_bytes));
    }
    planned_bytes_ += tensor.byte_count();
    const std::int64_t width = width_of(tensor.dtype);
    const Dims shard_shape = largest_extents(boxes, tensor.shape.size());
    Chunks chunks{&tensor, zarr::chunk_shape_for(tensor.shape, shard_shape, max_chunk_bytes / width), {}};
    for (const RankBox& held : boxes) {
        if (volume(held.box.shape) == 0) continue;
        for_each_chunk(held.box, chunks.shape, [&](const Dims& cell, const Box& chunk) {
            if (chunks.places.contains(cell)) return;
            const Place place = chunks.places[cell] = reserve(held.rank, volume(chunks.shape) * width);
            const Box unpadded = intersect(Box::whole(tensor.shape), chunk).value_or(chunk);
            shards.push_back({unpadded, held.rank, place.file.in_plan, place.offset});
        });
    }
    return chunks;
}

ArrayStore::Place ArrayStore::reserve(int rank, std::int64_t length) {
    std::vector<PlannedFile>& files = draft_.plan.files;
    const auto [open, is_first] = open_files_.try_emplace(rank);
    DataFile& file = open->second;
    if (is_first || files[file.in_plan].size + length > max_file_bytes) {
        const std::string name = data_file_name(rank, files.size() + 1);
        file = {files.size(), database_.add_file(name)};
        files.push_back({folder_ + name, 0});
    }
    const std::int64_t offset = round_up(files[file.in_plan].size, length >= 64 * kibibyte ? 4 * kibibyte : 16);
    files[file.in_plan].size = offset + length;
    return {file, offset};
}

void ArrayStore::add_scalar(const std::string& name, DType dtype, std::string element) {
    database_.add_inline(zarr::path_in(name, zarr::version_2_name), zarr::version_2_text(dtype, {}, {}));
    database_.add_inline(zarr::path_in(name, zarr::version_2_key({})), std::move(element));
}

void ArrayStore::finish() && {
    if (is_empty()) return;
    const std::string leaf_name = data_file_name(0, 0);
    auto [leaf, manifest] = std::move(database_).finish(leaf_name, draft_.nanoseconds);
    draft_.add_file(folder_ + leaf_name, std::move(leaf));
    draft_.add_file(folder_ + ocdbt::manifest_name, std::move(manifest));
}

}  // namespace shardwright::orbax
