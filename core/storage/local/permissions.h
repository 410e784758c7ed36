#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <span>
#include <string>

namespace shardwright {

/// Who can read something, beside its owner.
struct Readers {
    bool is_everyone = true;
    /// If not everyone: the one group that can.
    std::optional<gid_t> group = std::nullopt;

    /// Those who are among `other` too.
    [[nodiscard]] Readers shared_with(const Readers& other) const;
};

/// Who can read all of `sources`. A folder on the way to one counts too, unless `target` lies behind it as well. A name
/// that is no path on this machine is passed over.
[[nodiscard]] Readers readers_of(std::span<const std::string> sources, const std::filesystem::path& target);

/// Takes from a file, or from all of a tree, the rights of those who are not `readers`. False if the file system does
/// not go along.
[[nodiscard]] bool restrict_to(const Readers& readers, const std::filesystem::path& top);

/// Whether this process can write to `folder`, and can make another with the same owner and group.
[[nodiscard]] bool can_imitate(const std::filesystem::path& folder);

/// Gives the folder `to` the group, the mode and both ACLs of the folder `from`.
void copy_permissions(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace shardwright
