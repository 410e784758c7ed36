#include "converters/formats/dcp/items.h"

#include "converters/containers/compressed.h"
#include "converters/formats/torch/saved_array.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/storage/read_ahead.h"

namespace shardwright::dcp {
namespace {

void check_expected_shapes(const Shard& shard, DType dtype, DType found_dtype, const Dims& found_shape) {
    if (found_dtype == dtype && found_shape == shard.box.shape) return;
    throw Error(ErrorKind::damaged,
                "{}: the item at byte {} is {} {}, but the index promises {} {}. Was the checkpoint saved over?",
                shard.file->label(), shard.offset, name_of(found_dtype), format_shape(found_shape), name_of(dtype),
                format_shape(shard.box.shape));
}

}  // namespace

ByteRange archive_in(const ByteRange& item, bool is_zstd, std::int64_t promised) {
    item.source->require(item.offset, item.length);
    return is_zstd ? ByteRange::all_of(unsized_zstd_source(item, promised)) : item;
}

const ChunkLocator::Image& ChunkLocator::image_at(const Shard& shard) {
    const std::pair key(shard.file.get(), shard.offset);
    std::unique_lock lock(mutex_);
    if (const auto known = images_.find(key); known != images_.end()) return known->second;
    lock.unlock();  // So that threads do not queue for a slow file. Two may read one header, with the same result.
    Image image;
    for (const auto& entry : safetensors::read_header(*shard.file, shard.offset).entries) image[entry.name] = entry;
    lock.lock();
    return images_.try_emplace(key, std::move(image)).first->second;
}

StoredArray ChunkLocator::locate(const std::string& name, DType dtype, const Shard& shard, bool is_zstd) {
    // Telling the format and reading the archive both begin here, and need not ask the storage three times.
    const ReadAhead start({{shard.file, shard.offset, std::min(shard.length, kibibyte)}}, kibibyte);
    if (!is_zstd && safetensors::looks_like_header(*shard.file, shard.offset)) {
        const Image& image = image_at(shard);
        const auto found = image.find(name);
        if (found == image.end() || !found->second.unsupported.empty()) {
            throw Error(ErrorKind::damaged, "{}: the safetensors image at byte {} lacks it", shard.file->label(),
                        shard.offset);
        }
        const safetensors::HeaderEntry& entry = found->second;
        check_expected_shapes(shard, dtype, entry.dtype, entry.shape);
        return {{shard.file, entry.offset, entry.length}, 0, c_strides(entry.shape)};
    }

    const torch::Archive archive = torch::read_archive(
        archive_in({shard.file, shard.offset, shard.length}, is_zstd, volume(shard.box.shape) * width_of(dtype)));
    const auto array = in_context(shard.file->label(), [&] { return torch::saved_array(archive.root); });
    if (!array) {
        throw Error(ErrorKind::unsupported, "{}: the item at byte {} is not a dense tensor but {}", shard.file->label(),
                    shard.offset, describe(archive.root));
    }
    check_expected_shapes(shard, dtype, array->dtype, array->shape);
    return array->locate(*archive.storages, shard.file->label());
}

}  // namespace shardwright::dcp
