#pragma once

#include <filesystem>
#include <string_view>

namespace shardwright::launch {

/// A new folder that only this user can enter, removed with all that it holds.
class ScratchFolder {
public:
    /// Its name is `prefix` and some random letters. `parent` must exist.
    ScratchFolder(const std::filesystem::path& parent, std::string_view prefix);
    ScratchFolder(const ScratchFolder&) = delete;
    ScratchFolder& operator=(const ScratchFolder&) = delete;
    ~ScratchFolder();

    /// Absolute.
    [[nodiscard]] const std::filesystem::path& path() const { return path_; }

private:
    std::filesystem::path path_;
};

}  // namespace shardwright::launch
