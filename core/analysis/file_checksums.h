#pragma once

#include "core/checkpoint/checkpoint.h"
#include "core/engine/engine.h"
#include "core/storage/local/disk_store.h"

/// Checksums of whole files. Tiles come in any order and a hash needs the file's, so these take a pass of their own.
namespace shardwright {

/// Reads the files, several at once, and gives a refusal "wrong-file-checksum" for each that is not as recorded.
[[nodiscard]] Diagnostics wrong_checksums(std::span<const FileChecksum> checksums, const Engine& engine);

/// The checksums of `checkpoint` for the files that are there, or only for those of which a byte has been read.
[[nodiscard]] std::vector<FileChecksum> checksums_of(const Checkpoint& checkpoint, WhichFiles which);

/// Throws if there are `wrong_checksums`.
void require_checksums(std::span<const FileChecksum> checksums, const Engine& engine);

}  // namespace shardwright
