#pragma once

#include <span>

#include "core/storage/store.h"

/// A trainer may save over a checkpoint while it is read. Each read from `folder_store` or `open_file` checks that its
/// own file is still the one that was found. These calls check that several files belong to one save. They throw if one
/// has been changed, replaced or removed, and pass over what is not on a disk.
namespace shardwright {

/// For the end of an opening: every folder listed and every file read so far, through `folder` or a store that came
/// from it. Otherwise the index of one save could be applied to the shards of the next.
void require_unchanged(const Store& folder);

/// `folder` as it was listed, for an opening of its own: `require_unchanged` passes over what was read through it
/// before.
[[nodiscard]] std::shared_ptr<const Store> for_new_opening(std::shared_ptr<const Store> folder);

/// False only for a file on a disk of which no byte has been read.
[[nodiscard]] bool may_have_been_read(const ByteSource& file);

enum class WhichFiles : std::uint8_t { all, read };

/// For the end of the reading.
void require_unchanged(std::span<const SharedSource> files, WhichFiles which);

}  // namespace shardwright
