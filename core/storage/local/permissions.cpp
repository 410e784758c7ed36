#include "core/storage/local/permissions.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <set>

#include "core/storage/local/posix_file.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

constexpr const char* access_acl = "system.posix_acl_access";

/// With an ACL, the group's bits are only a cap on the rights of those whom it names.
bool has_acl(const fs::path& path) {
    return ::getxattr(path.c_str(), access_acl, nullptr, 0) > 0;
}

void narrow(Readers& readers, const fs::path& path) {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) return;
    const bool is_folder = S_ISDIR(status.st_mode);
    const bool admits_group = (status.st_mode & (is_folder ? S_IXGRP : S_IRGRP)) != 0;
    if (admits_group && (status.st_mode & (is_folder ? S_IXOTH : S_IROTH)) != 0) return;
    readers =
        readers.shared_with({false, admits_group && !has_acl(path) ? std::optional(status.st_gid) : std::nullopt});
}

/// Adds the folders above `path` to `known`, and returns those that are new.
std::vector<fs::path> new_folders_above(fs::path path, std::set<fs::path>& known) {
    std::vector<fs::path> folders;
    while (path.has_relative_path() && known.insert(path = path.parent_path()).second) folders.push_back(path);
    return folders;
}

bool restrict_entry(const Readers& readers, const fs::path& path) {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) return false;
    const mode_t denied = readers.group == status.st_gid && !has_acl(path) ? S_IRWXO : S_IRWXO | S_IRWXG;
    if ((status.st_mode & denied) == 0) return true;
    // Some file systems accept any mode, and keep none.
    return ::chmod(path.c_str(), status.st_mode & ALLPERMS & ~denied) == 0 && ::stat(path.c_str(), &status) == 0 &&
           (status.st_mode & denied) == 0;
}

/// Empty if there is none.
std::string attribute_of(const fs::path& path, const char* name) {
    std::string value(XATTR_SIZE_MAX, '\0');
    const ssize_t size = ::getxattr(path.c_str(), name, value.data(), value.size());
    if (size < 0 && errno != ENODATA && errno != EOPNOTSUPP && errno != ENOSYS) {
        throw system_error("read the permissions of", path, errno);
    }
    value.resize(size < 0 ? 0 : static_cast<std::size_t>(size));
    return value;
}

}  // namespace

Readers Readers::shared_with(const Readers& other) const {
    if (is_everyone || other.is_everyone) return is_everyone ? other : *this;
    return {false, group == other.group ? group : std::nullopt};
}

Readers readers_of(std::span<const std::string> sources, const fs::path& target) {
    std::error_code failure;
    std::set<fs::path> known;
    new_folders_above(fs::weakly_canonical(fs::absolute(target), failure) / "inside", known);
    Readers readers;
    for (const std::string& source : sources) {
        const fs::path real = fs::canonical(source, failure);
        if (failure) continue;
        narrow(readers, real);
        for (const fs::path& folder : new_folders_above(real, known)) narrow(readers, folder);
    }
    return readers;
}

bool restrict_to(const Readers& readers, const fs::path& top) {
    if (readers.is_everyone) return true;
    bool is_restricted = restrict_entry(readers, top);
    std::error_code failure;
    if (!fs::is_directory(top, failure)) return is_restricted;
    for (fs::recursive_directory_iterator entry(top, failure), end; !failure && entry != end;
         entry.increment(failure)) {
        is_restricted = restrict_entry(readers, entry->path()) && is_restricted;
    }
    if (failure) throw system_error("list", top, failure.value());
    return is_restricted;
}

bool can_imitate(const fs::path& folder) {
    struct stat status{};
    return ::stat(folder.c_str(), &status) == 0 && status.st_uid == ::geteuid() &&
           (status.st_uid == 0 || status.st_gid == ::getegid() || ::group_member(status.st_gid) != 0) &&
           ::faccessat(AT_FDCWD, folder.c_str(), R_OK | W_OK | X_OK, AT_EACCESS) == 0;
}

void copy_permissions(const fs::path& from, const fs::path& to) {
    const auto require = [&](int result) {
        if (result != 0) throw system_error("keep the permissions of", from, errno);
    };
    struct stat wanted{};
    struct stat found{};
    require(::stat(from.c_str(), &wanted));
    require(::stat(to.c_str(), &found));
    // Only what differs is set, since a file system without permissions refuses even a call that changes nothing.
    if (found.st_gid != wanted.st_gid) require(::chown(to.c_str(), static_cast<uid_t>(-1), wanted.st_gid));
    for (const char* name : {access_acl, "system.posix_acl_default", "system.nfs4_acl"}) {
        const std::string acl = attribute_of(from, name);
        if (acl == attribute_of(to, name)) continue;
        require(acl.empty() ? ::removexattr(to.c_str(), name)
                            : ::setxattr(to.c_str(), name, acl.data(), acl.size(), 0));
    }
    require(::stat(to.c_str(), &found));
    if (found.st_mode != wanted.st_mode) require(::chmod(to.c_str(), wanted.st_mode & ALLPERMS));
}

}  // namespace shardwright
