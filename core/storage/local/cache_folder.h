#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace shardwright {

/// Entries that can be made again, in a folder of bounded size that any number of processes may share. Nothing here
/// fails: an entry that is broken is absent, and one that cannot be written is not kept.
class CacheFolder {
public:
    /// When the entries exceed `limit` bytes, those that were used longest ago go. With 0, it is off.
    CacheFolder(std::filesystem::path folder, std::int64_t limit) : folder_(std::move(folder)), limit_(limit) {}

    /// shardwright/figures in $XDG_CACHE_HOME or ~/.cache, of the size that $SHARDWRIGHT_CACHE_SIZE gives, or 1 GiB.
    [[nodiscard]] static CacheFolder of_user();

    [[nodiscard]] bool is_on() const { return limit_ > 0; }

    /// `name` is a digest, of hex digits.
    [[nodiscard]] std::optional<std::string> find(const std::string& name) const;
    void keep(const std::string& name, std::string_view content) const;

private:
    void trim() const;

    std::filesystem::path folder_;
    std::int64_t limit_;
};

}  // namespace shardwright
