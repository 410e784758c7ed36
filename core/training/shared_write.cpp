#include "core/training/shared_write.h"

#include <algorithm>
#include <atomic>

#include "core/base/parallel.h"
#include "core/engine/bands.h"
#include "core/engine/device.h"
#include "core/storage/crc32.h"
#include "core/tensor/box_index.h"
#include "core/training/detail/message.h"

namespace shardwright::training {
namespace {

namespace fs = std::filesystem;

/// How many elements of `part` lie one after another in a C-order array of `shape`.
std::int64_t run_length(const Dims& part, const Dims& shape) {
    std::int64_t length = 1;
    for (std::size_t axis = part.size(); axis-- > 0;) {
        length *= part[axis];
        if (part[axis] != shape[axis]) break;
    }
    return length;
}

/// Writes the elements of `tile` that belong to `shard`, and returns their share of its CRC.
std::uint32_t write_into(const PlannedShard& shard, const OutputFile& file, const Tile& tile, std::int64_t width,
                         bool needs_checksum) {
    const std::optional<Box> part = intersect(tile.box, shard.box);
    if (!part) return 0;
    const Dims tile_strides = c_strides(tile.box.shape);
    const std::byte* next = tile.bytes.data() + offset_of(part->origin, tile.box.origin, tile_strides) * width;
    if (!is_c_order(part->shape, tile_strides)) {
        std::byte* gathered = tile.scratch.take(volume(part->shape) * width).data();
        cpu_device().gather({width, part->shape, tile_strides, c_strides(part->shape)}, next, gathered);
        next = gathered;
    }
    const Dims shard_strides = c_strides(shard.box.shape);
    const std::int64_t length = run_length(part->shape, shard.box.shape);
    const Bands runs(*part, length);
    std::uint32_t crc = 0;
    for (std::int64_t i = 0; i < runs.count(); ++i, next += length * width) {
        const std::span run(next, length * width);
        const std::int64_t first = offset_of(runs[i].origin, shard.box.origin, shard_strides);
        if (needs_checksum) crc ^= crc_share(crc_of(run), (volume(shard.box.shape) - first - length) * width);
        file.write(shard.offset + first * width, run);
    }
    return crc;
}

}  // namespace

SharedWrite::SharedWrite(const Checkpoint& checkpoint, const Writer& writer, const fs::path& staged,
                         const fs::path& target)
    : checkpoint_(checkpoint), writer_(writer), plan_(writer.plan()) {
    if (std::error_code unseen; !fs::is_directory(staged.parent_path(), unseen)) {
        throw Error(ErrorKind::io, "cannot see {}, which rank 0 has made. All ranks must share one file system.",
                    staged.parent_path().string());
    }
    for (const PlannedFile& file : plan_.files) {
        files_.emplace_back(plan_.is_folder ? staged / file.name : staged,
                            (plan_.is_folder ? target / file.name : target).string(), file.size,
                            OutputFile::Shared{staged.parent_path()});
    }
}

std::int64_t SharedWrite::fingerprint() const {
    detail::Packer packer;
    for (const std::vector<PlannedShard>& shards : plan_.tensors) {
        for (const PlannedShard& shard : shards) {
            const PlannedFile& file = plan_.files[shard.file];
            packer.text(file.name).number(file.size).number(shard.offset).dims(shard.box.origin);
        }
    }
    return crc_of(packer.finish());
}

Receipts SharedWrite::blank_receipts() const {
    Receipts receipts{{}, std::vector<std::int64_t>(plan_.tensors.size())};
    receipts.crcs.reserve(plan_.tensors.size());
    for (const std::vector<PlannedShard>& shards : plan_.tensors) receipts.crcs.emplace_back(shards.size());
    return receipts;
}

void SharedWrite::sync(const Engine& engine) const {
    parallel_for(files_.size(), engine.threads(), [&](std::size_t i) { files_[i].sync(); });
}

std::string SharedWrite::write(const Engine& engine, std::span<const TensorPart> parts) const {
    std::vector<TensorJob> jobs;
    std::vector<std::size_t> tensor_of_job;
    std::map<std::size_t, BoxIndex> targets;
    std::int64_t elements = 0;
    for (const auto& [tensor, box] : parts) {
        elements += volume(box.shape);
        if (plan_.tensors[tensor].empty()) continue;
        jobs.push_back({.tensor = &checkpoint_.tensors[tensor], .box = box});
        tensor_of_job.push_back(tensor);
        targets.try_emplace(tensor, checkpoint_.tensors[tensor].shape, plan_.tensors[tensor]);
    }

    Receipts receipts = blank_receipts();
    engine.run("Writing", jobs, [&](const Tile& tile) {
        const std::size_t tensor = tensor_of_job[tile.job];
        const std::int64_t width = width_of(checkpoint_.tensors[tensor].dtype);
        for (const std::size_t i : targets.at(tensor).candidates(tile.box)) {
            const PlannedShard& shard = plan_.tensors[tensor][i];
            const std::uint32_t share = write_into(shard, files_[shard.file], tile, width, plan_.needs_checksums);
            std::atomic_ref(receipts.crcs[tensor][i]) ^= share;
        }
    });
    sync(engine);

    detail::Packer receipt;
    receipt.number(fingerprint()).number(elements);
    for (const auto& [tensor, index] : targets) {
        for (std::size_t i = 0; i < receipts.crcs[tensor].size(); ++i) {
            if (const std::uint32_t crc = receipts.crcs[tensor][i]) receipt.count(tensor).count(i).number(crc);
        }
    }
    return receipt.finish();
}

void SharedWrite::finish(const Engine& engine, const std::vector<std::string>& receipts) const {
    const std::int64_t own_plan = fingerprint();
    Receipts combined = blank_receipts();
    std::int64_t unwritten = 0;
    for (const Tensor& tensor : checkpoint_.tensors) unwritten += volume(tensor.shape);
    for (std::size_t rank = 0; rank < receipts.size(); ++rank) {
        detail::Unpacker receipt(receipts[rank]);
        if (receipt.number() != own_plan) {
            throw Error(ErrorKind::usage, "rank {} planned other files than rank 0. Do they run the same program?",
                        rank);
        }
        unwritten -= receipt.number();
        while (receipt.has_more()) {
            std::vector<std::uint32_t>& crcs = combined.crcs.at(receipt.count());
            std::uint32_t& crc = crcs.at(receipt.count());
            crc ^= static_cast<std::uint32_t>(receipt.number());
        }
    }
    if (unwritten != 0) throw Error(ErrorKind::usage, "the ranks' parts are {} elements short of the whole", unwritten);

    std::vector<bool> has_elements(files_.size());
    for (const std::vector<PlannedShard>& shards : plan_.tensors) {
        for (const PlannedShard& shard : shards) {
            if (volume(shard.box.shape) > 0) has_elements[shard.file] = true;
        }
    }
    for (std::size_t i = 0; i < files_.size(); ++i) has_elements[i] ? files_[i].require_present() : files_[i].create();
    writer_.finish(files_, combined, engine.progress());
    sync(engine);
}

}  // namespace shardwright::training
