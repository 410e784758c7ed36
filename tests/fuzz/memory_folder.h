#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "core/storage/store.h"

namespace shardwright::fuzz {

/// Contents by relative path.
using Files = std::map<std::string, std::shared_ptr<const std::string>>;

[[nodiscard]] Files files_below(const std::filesystem::path& folder);

/// `files` and one more, which replaces any of its name.
[[nodiscard]] Files with_file(Files files, const std::string& name, std::string_view content);

[[nodiscard]] std::shared_ptr<const Store> memory_folder(Files files);

}  // namespace shardwright::fuzz
