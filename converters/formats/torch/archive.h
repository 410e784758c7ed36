#pragma once

#include <memory>
#include <optional>
#include <string>

#include "converters/formats/torch/script.h"
#include "core/checkpoint/checkpoint.h"
#include "core/tensor/dtype.h"

namespace shardwright::torch {

/// What a persistent id says of a storage.
struct StorageId {
    std::string key;
    DType dtype;
    std::int64_t count;  ///< Of elements.
    /// Before torch 0.4 a storage could be a view: this many elements into the stored one.
    std::int64_t view_offset = 0;

    [[nodiscard]] static StorageId from(ValueRef descriptor);
};

/// The storages of one torch.save archive.
class Storages {
public:
    virtual ~Storages() = default;

    [[nodiscard]] virtual bool is_big_endian() const = 0;

    /// Roughly where a storage is, and its CRC, without reading anything. Nothing if the archive lacks it.
    [[nodiscard]] virtual std::optional<ByteRange> estimate(const std::string& key) const = 0;

    /// Exactly where it is. This may read a header.
    [[nodiscard]] virtual ByteRange locate(const std::string& key) const = 0;
};

/// What one call of torch.save wrote, in the zip format or the legacy one, or of torch.jit.save.
struct Archive {
    Value root;  ///< Its blobs are the storages.
    std::shared_ptr<const Storages> storages;
    /// Set for a TorchScript program, whose `root` is a dict of its tensors.
    std::optional<ScriptState> script = std::nullopt;
};

/// Whether bytes that start with `head` are meant to be such an archive. 32 bytes are enough to tell.
[[nodiscard]] bool starts_like_archive(std::string_view head);

/// Reads the pickle and the directory, but no storage. Errors name the file.
[[nodiscard]] Archive read_archive(const ByteRange& bytes);

/// Equal for values of equal content. It goes by the stored CRCs, and reads only storages that have none.
[[nodiscard]] std::string fingerprint_of(ValueRef value, const Storages& storages);

/// The CRCs of the storages of `file`, for one that is not read tensor by tensor. None unless it is a zip that has
/// them.
[[nodiscard]] std::vector<FileChecksum> storage_checksums(const SharedSource& file);

}  // namespace shardwright::torch
