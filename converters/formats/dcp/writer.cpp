#include "core/engine/writer.h"

#include <algorithm>

#include "converters/formats/dcp/dcp.h"
#include "converters/formats/dcp/flatten.h"
#include "converters/formats/dcp/metadata.h"
#include "converters/formats/model_parts.h"
#include "converters/formats/torch/archive_writer.h"
#include "core/base/checked.h"
#include "core/checkpoint/value_walk.h"
#include "core/storage/crc32.h"

namespace shardwright::dcp {
namespace {

/// The archive of one chunk. Chunks of the same dtype and shape share it, since only their CRCs differ.
class ChunkArchives {
public:
    const torch::ArchiveWriter& get(DType dtype, const Dims& shape) {
        const auto [found, is_new] = archives_.try_emplace({dtype, shape});
        torch::ArchiveWriter& archive = found->second;
        if (is_new) {
            archive.tensor(archive.add_storage(volume(shape) * width_of(dtype)), dtype, shape);
            archive.seal();
        }
        return archive;
    }

    [[nodiscard]] const torch::ArchiveWriter& at(DType dtype, const Dims& shape) const {
        return archives_.at({dtype, shape});
    }

private:
    std::map<std::pair<DType, Dims>, torch::ArchiveWriter> archives_;
};

/// A value, as the bytes that it had in the source or else in a new archive.
struct PlannedItem {
    std::string name;
    Place place;
    ByteRange copied;
    std::vector<ByteRange> copied_storages;  ///< Inside `copied`, with CRCs that must be checked.
    const torch::ArchiveWriter* archive = nullptr;
};

class DcpWriter final : public Writer {
public:
    DcpWriter(const Checkpoint& checkpoint, const Placement& placement, bool flattens) : checkpoint_(checkpoint) {
        plan_.needs_checksums = true;
        const std::vector<Item> items = flattens ? flattened_items(checkpoint, plan_.omissions) : checkpoint.items;
        std::vector<std::pair<std::size_t, MetadataEntry>> entries;
        entries.reserve(checkpoint.tensors.size() + items.size());
        for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
            entries.emplace_back(checkpoint.tensors[i].position,
                                 plan_tensor(checkpoint.tensors[i], placement.tensors[i]));
        }
        for (const Item& item : items) {
            entries.emplace_back(item.position,
                                 in_context(fmt::format("'{}'", item.name), [&] { return plan_item(item); }));
        }
        std::ranges::stable_sort(entries, {}, [](const auto& entry) { return entry.first; });

        Metadata metadata;
        for (auto& [position, entry] : entries) metadata.entries.push_back(std::move(entry));
        for (const PlannedFile& file : plan_.files) metadata.files.push_back(file.name);
        index_ = pickle_metadata(metadata);
        plan_.files.push_back({metadata_name, std::ssize(index_)});
        plan_.notices = lost_structure(checkpoint, items);
        omit_metadata(checkpoint, plan_.omissions);
    }

    [[nodiscard]] const Plan& plan() const override { return plan_; }

    void finish(const OutputFiles& files, const Receipts& receipts, Progress& progress) const override {
        for (std::size_t t = 0; t < plan_.tensors.size(); ++t) {
            progress.throw_if_cancelled();
            for (std::size_t s = 0; s < plan_.tensors[t].size(); ++s) {
                const PlannedShard& shard = plan_.tensors[t][s];
                const torch::ArchiveWriter& archive = chunks_.at(checkpoint_.tensors[t].dtype, shard.box.shape);
                archive.write(
                    files[shard.file], shard.offset - archive.offset_of(0),
                    [&](std::size_t) { return receipts.crcs[t][s]; }, progress);
            }
        }
        for (const PlannedItem& item : items_) {
            in_context(fmt::format("'{}'", item.name), [&] { write_item(item, files[item.place.file], progress); });
        }
        files[plan_.files.size() - 1].write(0, index_);
    }

private:
    /// Reserves `length` bytes in the file of `rank`. Items start aligned, so that their elements are too.
    Place reserve(int rank, std::int64_t length) {
        const auto [number, is_new] = file_numbers_.try_emplace(rank, plan_.files.size());
        if (is_new) plan_.files.push_back({fmt::format("__{}_0.distcp", rank), 0});
        std::int64_t& size = plan_.files[number->second].size;
        const Place place{number->second, round_up(size, zip::Layout::alignment), length};
        size = checked_add(place.offset, length);
        return place;
    }

    MetadataEntry plan_tensor(const Tensor& tensor, const std::vector<RankBox>& boxes) {
        MetadataEntry entry{tensor.name, tensor.keys(), tensor.dtype, tensor.shape, {}};
        std::vector<PlannedShard>& shards = plan_.tensors.emplace_back();
        for (const auto& [box, rank] : boxes) {
            const torch::ArchiveWriter& archive = chunks_.get(tensor.dtype, box.shape);
            const Place place = reserve(rank, archive.size());
            entry.chunks.push_back({box, place});
            shards.push_back({box, rank, place.file, place.offset + archive.offset_of(0)});
        }
        return entry;
    }

    MetadataEntry plan_item(const Item& item) {
        PlannedItem& planned = items_.emplace_back();
        planned.name = item.name;
        const Value value = item.load();  // This checks the CRC of its pickle.
        if (item.archive) {
            planned.copied = item.archive();
            for (const ValueRef blob : blobs_in(value)) planned.copied_storages.push_back(blob.as_blob());
        } else {
            planned.archive = &archive_of(value);
        }
        planned.place = reserve(0, planned.archive != nullptr ? planned.archive->size() : planned.copied.length);
        return {item.name, item.keys(), std::nullopt, {}, {{{}, planned.place}}};
    }

    /// Thousands of items may be one value, as the extra states of a model's experts are.
    const torch::ArchiveWriter& archive_of(const Value& value) {
        const auto [known, is_new] = value_archives_.try_emplace(value);
        if (is_new) {
            known->second.pickler().value(value);
            known->second.seal();
        }
        return known->second;
    }

    static void write_item(const PlannedItem& item, const OutputFile& file, Progress& progress) {
        if (item.archive != nullptr) {
            item.archive->write(file, item.place.offset, {}, progress);
            return;
        }
        for (const ByteRange& storage : item.copied_storages) {
            stream_checked(storage, [&](auto) { progress.throw_if_cancelled(); });
        }
        copy_range(item.copied, file, item.place.offset, progress);
    }

    const Checkpoint& checkpoint_;
    Plan plan_;
    std::map<int, std::size_t> file_numbers_;  ///< By rank.
    ChunkArchives chunks_;
    std::unordered_map<Value, torch::ArchiveWriter, ValueIdentity> value_archives_;
    std::vector<PlannedItem> items_;
    std::string index_;
};

}  // namespace

std::unique_ptr<Writer> make_writer(const Checkpoint& checkpoint, const WriteOptions& options) {
    return std::make_unique<DcpWriter>(checkpoint, options.placement ? *options.placement : place_as_stored(checkpoint),
                                       true);
}

std::unique_ptr<Writer> make_flat_writer(const Checkpoint& checkpoint, const Placement& placement) {
    return std::make_unique<DcpWriter>(checkpoint, placement, false);
}

}  // namespace shardwright::dcp
