#include "converters/formats/dcp/container.h"

#include <algorithm>

#include "core/base/checked.h"
#include "core/base/elastic_thread_pool.h"
#include "core/base/units.h"
#include "core/checkpoint/value_walk.h"
#include "core/storage/crc32.h"

namespace shardwright::dcp {

/// Items start aligned, so that their elements are too.
Place Container::reserve(int rank, std::int64_t length) {
    const auto [number, is_new] = file_numbers_.try_emplace(rank, plan_.files.size());
    if (is_new) plan_.files.push_back({fmt::format("{}__{}_0.distcp", prefix_, rank), 0});
    std::int64_t& size = plan_.files[number->second].size;
    const Place place{number->second, round_up(size, zip::Layout::alignment), length};
    size = checked_add(place.offset, length);
    return place;
}

const torch::ArchiveWriter& Container::archive_of(DType dtype, const Dims& shape) {
    const auto [known, is_new] = chunk_archives_.try_emplace({dtype, shape});
    torch::ArchiveWriter& archive = known->second;
    if (is_new) {
        archive.tensor(archive.add_storage(volume(shape) * width_of(dtype)), dtype, shape);
        archive.seal();
    }
    return archive;
}

const torch::ArchiveWriter& Container::archive_of(const Value& value) {
    const auto [known, is_new] = value_archives_.try_emplace(value);
    if (is_new) {
        known->second.pickler().value(value);
        known->second.seal();
    }
    return known->second;
}

void Container::add_tensor(std::size_t number, const Tensor& tensor, KeyPath keys, const std::vector<RankBox>& boxes) {
    entries_.push_back({tensor.position, {tensor.name, std::move(keys), tensor.dtype, tensor.shape, {}}, number});
    tensors_.emplace_back(number, tensor.dtype);
    std::vector<PlannedShard>& shards = plan_.tensors[number];
    shards.reserve(boxes.size());
    for (const auto& [box, rank] : boxes) {
        const torch::ArchiveWriter& archive = archive_of(tensor.dtype, box.shape);
        const Place place = reserve(rank, archive.size());
        shards.push_back({box, rank, place.file, place.offset + archive.offset_of(0)});
    }
}

void Container::add_item(const Item& item, KeyPath keys) {
    PlannedItem& planned = items_.emplace_back();
    planned.name = item.name;
    in_context(fmt::format("'{}'", item.name), [&] {
        const Value value = item.load();  // This checks the CRC of its pickle.
        if (item.archive) {
            planned.copied = item.archive();
            for (const ValueRef blob : blobs_in(value)) planned.copied_storages.push_back(blob.as_blob());
        } else {
            planned.archive = &archive_of(value);
        }
    });
    planned.place = reserve(0, planned.archive != nullptr ? planned.archive->size() : planned.copied.length);
    entries_.push_back({item.position, {item.name, std::move(keys), std::nullopt, {}, {{{}, planned.place}}}});
}

void Container::add_empty_dict(const Item& item) {
    entries_.push_back({item.position, {item.name, item.keys(), std::nullopt, {}, {}, "", true}});
}

std::vector<Chunk> Container::chunks_of(const PlannedEntry& planned) const {
    if (!planned.entry.dtype) return planned.entry.chunks;
    const DType dtype = *planned.entry.dtype;
    std::vector<Chunk> chunks;
    chunks.reserve(plan_.tensors[planned.tensor].size());
    for (const PlannedShard& shard : plan_.tensors[planned.tensor]) {
        const torch::ArchiveWriter& archive = chunk_archives_.at({dtype, shard.box.shape});
        chunks.push_back({shard.box, {shard.file, shard.offset - archive.offset_of(0), archive.size()}});
    }
    return chunks;
}

void Container::make_index(const std::function<void(std::string_view)>& take) const {
    std::vector<std::string> files(plan_.files.size());
    for (const auto& [rank, number] : file_numbers_) files[number] = plan_.files[number].name.substr(prefix_.size());
    std::vector<const MetadataEntry*> entries;
    entries.reserve(entries_.size());
    for (const PlannedEntry& planned : entries_) entries.push_back(&planned.entry);
    pickle_metadata(files, entries, [&](std::size_t entry) { return chunks_of(entries_[entry]); }, take);
}

void Container::seal() {
    std::ranges::stable_sort(entries_, {}, &PlannedEntry::position);
    std::int64_t size = 0;
    make_index([&](std::string_view part) { size += std::ssize(part); });
    index_file_ = plan_.files.size();
    plan_.files.push_back({prefix_ + metadata_name, size});
}

void Container::write_index(const OutputFile& file, Progress& progress) const {
    std::int64_t written = 0;
    std::string pending;
    const auto flush = [&] {
        progress.throw_if_cancelled();
        file.write(written, pending);
        written += std::ssize(pending);
        pending.clear();
    };
    make_index([&](std::string_view part) {
        pending += part;
        if (std::ssize(pending) >= mebibyte) flush();
    });
    flush();
}

/// File by file, so that each is opened once and written from front to back, however many there are.
void Container::write_framing(const OutputFiles& files, const Receipts& receipts, Progress& progress) const {
    struct Number {
        std::uint32_t tensor;  ///< In `tensors_`.
        std::uint32_t shard;
    };
    std::vector<std::vector<Number>> by_file(plan_.files.size());
    for (std::uint32_t t = 0; t < tensors_.size(); ++t) {
        const std::vector<PlannedShard>& shards = plan_.tensors[tensors_[t].first];
        for (std::uint32_t s = 0; s < shards.size(); ++s) by_file[shards[s].file].push_back({t, s});
    }
    const auto write_file = [&](std::size_t file) {
        for (const Number number : by_file[file]) {
            progress.throw_if_cancelled();
            const auto [tensor, dtype] = tensors_[number.tensor];
            const PlannedShard& shard = plan_.tensors[tensor][number.shard];
            const torch::ArchiveWriter& archive = chunk_archives_.at({dtype, shard.box.shape});
            const std::uint32_t crc = receipts.crcs[tensor][number.shard];
            archive.write(files[file], shard.offset - archive.offset_of(0), [&](std::size_t) { return crc; }, progress);
        }
    };
    overlapped_for(by_file.size(), write_file);
}

void Container::write(const OutputFiles& files, const Receipts& receipts, Progress& progress) const {
    write_framing(files, receipts, progress);
    for (const PlannedItem& item : items_) {
        in_context(fmt::format("'{}'", item.name), [&] {
            if (item.archive != nullptr) {
                item.archive->write(files[item.place.file], item.place.offset, {}, progress);
                return;
            }
            for (const ByteRange& storage : item.copied_storages) {
                stream_checked(storage, [&](auto) { progress.throw_if_cancelled(); });
            }
            copy_range(item.copied, files[item.place.file], item.place.offset, progress);
        });
    }
    write_index(files[index_file_], progress);
}

}  // namespace shardwright::dcp
