#pragma once

#include <memory>

#include "core/storage/store.h"

/// Tar archives as Stores. A member is a range of the archive, so nothing is unpacked.
namespace shardwright::tar {

/// Whether `file` starts as a tar archive does, gzipped or not.
[[nodiscard]] bool looks_like_archive(const SharedSource& file);

/// Reads the headers: ustar, PAX and GNU. Of a gzipped archive that means decoding all of it, and its members can be
/// read only forwards. Throws if the archive is cut short.
[[nodiscard]] std::shared_ptr<const Store> open(const SharedSource& file);

}  // namespace shardwright::tar
