#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "core/storage/store.h"

/// Looking at folders that a trainer may be changing: what has vanished is absent, not an error.
namespace shardwright::runs {

namespace fs = std::filesystem;

/// The names in a folder.
class Folder {
public:
    /// Empty if `path` is no folder. Throws if it is one that cannot be listed.
    explicit Folder(const fs::path& path);

    [[nodiscard]] const std::vector<std::string>& files() const { return names_.files; }
    [[nodiscard]] const std::vector<std::string>& folders() const { return names_.folders; }
    [[nodiscard]] bool is_empty() const { return files().empty() && folders().empty(); }

    [[nodiscard]] bool has_file(std::string_view name) const;
    [[nodiscard]] bool has_folder(std::string_view name) const;
    /// The first file that `glob` matches, or "".
    [[nodiscard]] std::string file_like(const std::string& glob) const;
    [[nodiscard]] std::string folder_like(const std::string& glob) const;

private:
    Store::Listing names_;
};

/// These follow links.
[[nodiscard]] bool is_there(const fs::path& path);
[[nodiscard]] bool is_folder(const fs::path& path);

/// `path` without a trailing slash, and spelled so that its last part is its name, which "." is not.
[[nodiscard]] fs::path named(const fs::path& path);

/// `path` as an absolute path without links, as far as it exists.
[[nodiscard]] fs::path real_path(const fs::path& path);

/// The start of a small text file, trimmed.
[[nodiscard]] std::string text_of(const fs::path& file);

/// The integer under `key` at the top of a torch.save file, be it a number or a tensor of one element. Nothing if the
/// file is missing or unreadable, or has no such entry.
[[nodiscard]] std::optional<std::int64_t> saved_integer(const fs::path& file, const std::string& key);

}  // namespace shardwright::runs
