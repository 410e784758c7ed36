#include "core/engine/write_tiles.h"

#include <algorithm>
#include <atomic>
#include <map>

#include "core/base/error.h"
#include "core/checkpoint/tile_program.h"
#include "core/engine/bands.h"
#include "core/engine/tile_part.h"
#include "core/storage/crc32.h"
#include "core/tensor/box_index.h"

namespace shardwright {
namespace {

/// How many elements of `part` lie one after another in a C-order array of `shape`.
std::int64_t run_length(const Dims& part, const Dims& shape) {
    std::int64_t length = 1;
    for (std::size_t axis = part.size(); axis-- > 0;) {
        length *= part[axis];
        if (part[axis] != shape[axis]) break;
    }
    return length;
}

/// Writes the elements of `part` into `shard`, and returns their share of its CRC. A band of the whole tensor is one
/// run there; a band of a rank's box may be many.
std::uint32_t write_into(const PlannedShard& shard, const OutputFile& file, const Box& part, const std::byte* elements,
                         std::int64_t width, bool needs_checksum) {
    const Dims strides = c_strides(shard.box.shape);
    const std::int64_t length = run_length(part.shape, shard.box.shape);
    const Bands runs(part, length);
    std::uint32_t crc = 0;
    for (std::int64_t i = 0; i < runs.count(); ++i, elements += length * width) {
        const std::span run(elements, length * width);
        const std::int64_t first = offset_of(runs[i].origin, shard.box.origin, strides);
        if (needs_checksum) crc ^= crc_share(crc_of(run), (volume(shard.box.shape) - first - length) * width);
        file.write(shard.offset + first * width, run);
    }
    return crc;
}

/// How many of `shards` lie side by side in the first row of `box`.
std::int64_t fan_out(std::span<const PlannedShard> shards, const BoxIndex& index, const Box& box) {
    if (volume(box.shape) == 0) return 1;
    Box row = box;
    for (std::size_t axis = 0; axis + 1 < row.axes(); ++axis) row.shape[axis] = 1;
    if (row.axes() == 1) row.shape[0] = 1;
    return std::ranges::count_if(index.candidates(row),
                                 [&](std::size_t i) { return intersect(row, shards[i].box).has_value(); });
}

/// Whether the elements that `program` reads lie far apart.
bool is_scattered(const TileProgram& program) {
    const auto is_sparse = [](const Piece& piece) {
        return span_of(piece.box.shape, piece.array.strides) > 16 * volume(piece.box.shape);
    };
    return std::ranges::any_of(program.pieces, is_sparse) ||
           std::ranges::any_of(program.computed_pieces,
                               [](const ComputedPiece& piece) { return is_scattered(*piece.array.program); });
}

/// Cuts `box` into strips of columns if its rows are long and stored as columns, as in a transposed embedding. A band
/// of whole rows would take only a few bytes from each of them.
std::vector<Box> strips_of(const Tensor& tensor, const Box& box) {
    constexpr std::int64_t strip_bytes = 16 * kibibyte;
    if (box.axes() < 2 || volume(box.shape) == 0) return {box};
    const std::int64_t count = box.shape.back() * width_of(tensor.dtype) / strip_bytes;
    if (count < 4) return {box};
    Box sample{box.origin, Dims(box.axes(), 1)};
    sample.shape.back() = 64;
    const bool is_transposed = in_entry(tensor.name, [&] { return is_scattered(tensor.source->lower(sample)); });
    if (!is_transposed) return {box};
    std::vector<Box> strips;
    strips.reserve(count);
    for (std::int64_t i = 0; i < count; ++i) strips.push_back(chunk(box, box.axes() - 1, i, count));
    return strips;
}

}  // namespace

Receipts blank_receipts(const Plan& plan) {
    Receipts receipts{{}, std::vector<std::int64_t>(plan.tensors.size())};
    receipts.crcs.reserve(plan.tensors.size());
    for (const std::vector<PlannedShard>& shards : plan.tensors) receipts.crcs.emplace_back(shards.size());
    return receipts;
}

Receipts write_tiles(const Engine& engine, const Checkpoint& checkpoint, const Plan& plan, const OutputFiles& files,
                     std::span<const TensorPart> parts) {
    std::vector<TensorJob> jobs;
    std::map<std::size_t, BoxIndex> targets;
    for (const auto& [tensor, box] : parts) {
        const std::vector<PlannedShard>& shards = plan.tensors[tensor];
        if (shards.empty()) continue;
        const BoxIndex& index = targets.try_emplace(tensor, checkpoint.tensors[tensor].shape, shards).first->second;
        for (const Box& strip : strips_of(checkpoint.tensors[tensor], box)) {
            jobs.push_back(
                {.tensor = &checkpoint.tensors[tensor], .fan_out = fan_out(shards, index, strip), .box = strip});
        }
    }

    Receipts receipts = blank_receipts(plan);
    engine.run("Writing", jobs, [&](const Tile& tile) {
        const auto tensor = static_cast<std::size_t>(jobs[tile.job].tensor - checkpoint.tensors.data());
        const std::int64_t width = width_of(checkpoint.tensors[tensor].dtype);
        std::atomic_ref(receipts.overflows[tensor]) += tile.overflows;
        for (const std::size_t index : targets.at(tensor).candidates(tile.box)) {
            const PlannedShard& shard = plan.tensors[tensor][index];
            const std::optional<Box> part = intersect(tile.box, shard.box);
            if (!part) continue;
            const std::byte* elements = consecutive(engine.device(), tile, *part, width);
            std::atomic_ref(receipts.crcs[tensor][index]) ^=
                write_into(shard, files[shard.file], *part, elements, width, plan.needs_checksums);
        }
    });
    return receipts;
}

}  // namespace shardwright
