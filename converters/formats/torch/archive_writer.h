#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "converters/containers/pickle/pickler.h"
#include "converters/containers/zip/layout.h"
#include "core/engine/writer.h"

namespace shardwright::torch {

/// Composes one torch.save archive: first its pickle, which declares the storages, then where everything goes.
///
/// The engine writes the tensors' elements. Storages that the pickled values bring along are copied by `write`.
class ArchiveWriter {
public:
    /// `substitute` may write something in place of an object, as in Pickler.
    explicit ArchiveWriter(pickle::Pickler::Substitute substitute = {});
    ArchiveWriter(const ArchiveWriter&) = delete;
    ArchiveWriter& operator=(const ArchiveWriter&) = delete;

    [[nodiscard]] pickle::Pickler& pickler() { return pickler_; }

    /// Declares a storage that the engine will fill, and returns its number.
    [[nodiscard]] std::size_t add_storage(std::int64_t bytes);

    /// Declares a storage that is written with the archive.
    [[nodiscard]] std::size_t add_storage(std::string content);

    /// Pickles a C-order tensor that fills `storage`. If `maker` is the call that made it in the source, the
    /// new tensor gets the same class, attributes and `requires_grad`.
    void tensor(std::size_t storage, DType dtype, const Dims& shape, ValueRef maker = {});

    /// Ends the pickle. Only the members below may be used afterwards.
    void seal();

    [[nodiscard]] std::int64_t size() const { return layout_.size(); }
    [[nodiscard]] std::int64_t offset_of(std::size_t storage) const;

    /// Writes all but the engine's storages at `offset` in `file`. `crc_of` gives the CRC of each of those.
    void write(const OutputFile& file, std::int64_t offset, const std::function<std::uint32_t(std::size_t)>& crc_of,
               Progress& progress) const;

    /// The whole of a small archive, of which the engine fills no storage.
    [[nodiscard]] std::string bytes() const;

private:
    struct Storage {
        std::int64_t bytes;
        ByteRange copied_from;  ///< Has no source if the engine fills it.
    };

    void blob(ValueRef value);
    void storage_id(const pickle::Pickler::Body& storage_class, std::size_t storage, std::int64_t count);

    pickle::Pickler pickler_;
    std::vector<Storage> storages_;
    std::map<std::pair<const void*, std::string>, std::size_t> blob_storages_;
    std::vector<std::string> small_records_;  ///< The pickle and the like, which come first.
    zip::Layout layout_;
};

/// What torch.save writes for a small value.
[[nodiscard]] std::string saved_bytes(ValueRef value);

}  // namespace shardwright::torch
