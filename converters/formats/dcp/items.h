#pragma once

#include <map>
#include <mutex>
#include <string>

#include "converters/formats/safetensors/header.h"
#include "core/checkpoint/tensor_source.h"

namespace shardwright::dcp {

/// The torch.save archive that `item` holds.
/// `promised` is the size of the elements that the index says it holds.
[[nodiscard]] ByteRange archive_in(const ByteRange& item, bool is_zstd, std::int64_t promised = 0);

/// Finds the elements of chunks inside their items. One serves a whole checkpoint, from any thread.
class ChunkLocator {
public:
    /// Throws unless the item holds what the index promises: an array of `dtype`, shaped as the shard.
    [[nodiscard]] StoredArray locate(const std::string& name, DType dtype, const Shard& shard, bool is_zstd);

private:
    using Image = std::map<std::string, safetensors::HeaderEntry>;

    /// With SerializationFormat.SAFETENSORS, all tensors of a file point at the start of one safetensors image.
    [[nodiscard]] const Image& image_at(const Shard& shard);

    std::mutex mutex_;
    std::map<std::pair<const ByteSource*, std::int64_t>, Image> images_;
};

}  // namespace shardwright::dcp
