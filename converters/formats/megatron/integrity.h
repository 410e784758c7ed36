#pragma once

#include "core/checkpoint/checkpoint.h"
#include "core/storage/store.h"

/// integrity.json, in which Megatron can record the SHA-256 of every other file in its folder.
namespace shardwright::megatron {

inline constexpr const char* integrity_name = "integrity.json";

/// Whether `folder` has a file of that name which is meant to be such a manifest.
[[nodiscard]] bool has_manifest(const Store& folder);

/// Makes the manifest of `folder`, if it has one, a file of `checkpoint`, and its hashes the checkpoint's checksums.
/// Call it once the other files and the side files are known. `.metadata` is held against its hash at once, since it
/// places every shard and has no checksum of its own.
void adopt_manifest(Checkpoint& checkpoint, const Store& folder);

}  // namespace shardwright::megatron
