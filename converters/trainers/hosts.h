#pragma once

#include "converters/trainers/folder.h"

namespace shardwright::runs {

/// Where ranks saved to their hosts' own disks, and `folder` has a folder from each host: all of them as one. Each may
/// be a checkpoint, a step or a whole run. Absent unless they hold the files of different ranks under like names.
[[nodiscard]] Folder joined_hosts(const Folder& folder);

/// Whether the files of `folder` lie in several hosts' folders, so that its label names only one share.
[[nodiscard]] bool spans_hosts(const Folder& folder);

}  // namespace shardwright::runs
