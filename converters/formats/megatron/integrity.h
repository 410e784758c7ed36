#pragma once

#include <map>

#include "core/checkpoint/checkpoint.h"
#include "core/storage/store.h"

/// integrity.json, in which Megatron can record the SHA-256 of every other file in its folder.
namespace shardwright::megatron {

inline constexpr const char* integrity_name = "integrity.json";

/// Each hash in hex, by its file's name. Throws if the manifest is malformed or names another algorithm.
[[nodiscard]] std::map<std::string, std::string> read_integrity(const ByteSource& manifest);

/// The message for a file that has another hash.
[[nodiscard]] std::string integrity_mismatch(const ByteSource& file);

/// Records damage if the folder has a manifest and `.metadata` is not as it says. That file places every shard and
/// has no checksum of its own, while the data has CRC-32s that every read checks.
void check_index_integrity(Checkpoint& checkpoint, const Store& folder);

}  // namespace shardwright::megatron
