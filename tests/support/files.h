#pragma once

#include <QTemporaryDir>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace shardwright::test {

namespace fs = std::filesystem;

/// A new empty folder, removed with all that it holds.
class TemporaryFolder {
public:
    [[nodiscard]] fs::path path() const { return folder_.path().toStdString(); }
    [[nodiscard]] fs::path operator/(const fs::path& name) const { return path() / name; }

    /// Copies a file or folder to `name` in this one, so that a test may damage it.
    [[nodiscard]] fs::path copy(const fs::path& original, const fs::path& name) const;

private:
    QTemporaryDir folder_;
};

[[nodiscard]] std::string read_file(const fs::path& path);

/// Creates the folders above `path` too.
void write_file(const fs::path& path, std::string_view content);

/// The sorted names in a folder, hidden ones included.
[[nodiscard]] std::vector<std::string> names_in(const fs::path& folder);

/// The content of every file below `folder`, by relative path.
[[nodiscard]] std::map<std::string, std::string> snapshot_of(const fs::path& folder);

/// Flips one bit in the middle of the first occurrence of `bytes` in a file. Throws if there is none.
void flip_bit_within(const fs::path& file, std::string_view bytes);

}  // namespace shardwright::test
