#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/storage/store.h"

/// Hugging Face's cache has a folder `models--org--name` for each model, with its revisions in `snapshots/COMMIT`.
namespace shardwright {

/// "org/name" if `path` is such a folder, or one of its snapshots. Otherwise empty.
[[nodiscard]] std::string hub_name_of(std::string_view path);

/// If `folder` is such a folder, the path in it of the snapshot that `refs/main` names, or else of its only one.
/// Throws if there is none, or no way to choose.
[[nodiscard]] std::optional<std::string> hub_snapshot_in(const Store& folder);

}  // namespace shardwright
