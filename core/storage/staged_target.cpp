#include "core/storage/staged_target.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <limits>

namespace shardwright {
namespace {

namespace fs = std::filesystem;

/// `path` as an absolute path without links or a trailing slash.
fs::path resolved(const fs::path& path) {
    std::error_code failure;
    const fs::path real = fs::weakly_canonical(fs::absolute(path), failure);
    if (failure) throw system_error("reach", path, failure.value());
    return real.has_filename() ? real : real.parent_path();
}

bool is_empty_folder(const fs::path& path) {
    std::error_code failure;
    return fs::is_directory(path, failure) && fs::is_empty(path, failure);
}

bool is_present(const fs::path& path) {
    std::error_code failure;
    return fs::exists(fs::symlink_status(path, failure));
}

/// The directory entry that `path` names. A link to an empty folder stands for that folder. Any other link stands for
/// itself, so replacing it leaves what it points to alone.
fs::path entry_of(const fs::path& path) {
    fs::path plain = fs::absolute(path);
    if (!plain.has_filename()) plain = plain.parent_path();
    if (plain.filename() == "." || plain.filename() == ".." || is_empty_folder(plain)) return resolved(plain);
    return resolved(plain.parent_path()) / plain.filename();
}

bool contains(const fs::path& outer, const fs::path& inner) {
    return std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

bool is_mount_point(const fs::path& entry) {
    struct stat own{};
    struct stat parent{};
    return ::lstat(entry.c_str(), &own) == 0 && ::stat(entry.parent_path().c_str(), &parent) == 0 &&
           S_ISDIR(own.st_mode) && own.st_dev != parent.st_dev;
}

/// False if the file system lacks `flags`, as NFS and Lustre do.
bool try_rename(const fs::path& from, const fs::path& to, unsigned flags) {
    if (::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), flags) == 0) return true;
    if (errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP) return false;
    throw system_error("create", to, errno);
}

void plain_rename(const fs::path& from, const fs::path& to) {
    if (::rename(from.c_str(), to.c_str()) != 0) throw system_error("create", to, errno);
}

}  // namespace

void sync_folder(const fs::path& folder) {
    const Descriptor descriptor(folder, O_RDONLY | O_DIRECTORY);
    if (::fsync(descriptor.get()) != 0 && errno != EINVAL) throw system_error("sync", folder, errno);
}

void check_target(const fs::path& target, bool may_replace) {
    if (target.empty()) throw Error(ErrorKind::usage, "the target's path is empty");
    const fs::path entry = entry_of(target);
    if (!is_present(entry)) return;
    if (contains(entry, fs::current_path()) || is_mount_point(entry)) {
        throw Error(ErrorKind::usage,
                    "{} is a mount point or holds the working directory, so it cannot be the target. Name a new "
                    "folder inside it.",
                    target.string());
    }
    if (fs::is_other(fs::symlink_status(entry))) {
        throw Error(ErrorKind::usage, "{} is neither a file nor a folder", target.string());
    }
    if (!may_replace && !is_empty_folder(entry)) {
        throw Error(ErrorKind::usage, "{} already exists. Choose another target, or add --force to replace it.",
                    target.string());
    }
}

bool overlaps(const fs::path& target, const fs::path& source) {
    for (const fs::path& written : {entry_of(target), resolved(target)}) {
        for (const fs::path& read : {entry_of(source), resolved(source)}) {
            if (contains(written, read) || contains(read, written)) return true;
        }
    }
    return false;
}

std::int64_t free_space_at(const fs::path& target) {
    fs::path folder = entry_of(target).parent_path();
    while (!is_present(folder)) folder = folder.parent_path();
    std::error_code failure;
    const fs::space_info space = fs::space(folder, failure);
    constexpr auto unknown = std::numeric_limits<std::int64_t>::max();
    // Some FUSE file systems report no capacity at all.
    if (failure || space.capacity == 0) return unknown;
    return static_cast<std::int64_t>(std::min<std::uintmax_t>(space.available, unknown));
}

StagedTarget::StagedTarget(const fs::path& target, bool may_replace) : may_replace_(may_replace) {
    check_target(target, may_replace);
    target_ = entry_of(target);
    workspace_ = target_.parent_path() / ("." + target_.filename().string() + ".shardwright-partial");
    staged_ = workspace_ / "new";
    lock();
    std::error_code failure;
    fs::remove_all(staged_, failure);
    if (failure) throw system_error("clear", staged_, failure.value());
}

void StagedTarget::lock() {
    std::error_code failure;
    fs::create_directories(workspace_, failure);
    if (failure) throw system_error("write in", target_.parent_path(), failure.value());
    if (fs::is_symlink(workspace_)) throw Error(ErrorKind::io, "{} is in the way: it is a link", workspace_.string());

    const fs::path lock_path = workspace_ / "lock";
    lock_ = std::make_unique<Descriptor>(lock_path, O_RDWR | O_CREAT | O_NOFOLLOW);
    // Other failures mean that the file system has no locks, which must not stop the work.
    const bool is_taken = ::flock(lock_->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    struct stat status{};
    const bool was_just_removed = ::fstat(lock_->get(), &status) == 0 && status.st_nlink == 0;
    if (is_taken || was_just_removed) {
        throw Error(ErrorKind::usage, "another process is writing {}. Wait for it to end.", target_.string());
    }
}

StagedTarget::~StagedTarget() {
    std::error_code ignored;
    fs::remove_all(staged_, ignored);
    fs::remove(workspace_ / "lock", ignored);
    lock_.reset();  // NFS keeps a removed file in its folder until it is closed.
    fs::remove(workspace_, ignored);
}

void StagedTarget::commit() {
    if (fs::is_directory(staged_)) {
        for (const fs::directory_entry& entry : fs::recursive_directory_iterator(staged_)) {
            if (entry.is_directory()) sync_folder(entry);
        }
        sync_folder(staged_);
    }
    check_target(target_, may_replace_);
    if (is_present(target_)) {
        replace_existing();
    } else if (!try_rename(staged_, target_, RENAME_NOREPLACE)) {
        plain_rename(staged_, target_);
    }
    sync_folder(target_.parent_path());
}

void StagedTarget::remove_target() {
    plain_rename(target_, staged_);
    sync_folder(target_.parent_path());
    std::error_code failure;
    fs::remove_all(staged_, failure);
    if (failure) throw system_error("remove", staged_, failure.value());
}

/// Leaves the old target at `staged_`, where the destructor removes it.
void StagedTarget::replace_existing() {
    if (try_rename(staged_, target_, RENAME_EXCHANGE)) return;
    // Between these renames the old target is in plain sight, outside the workspace that a later run would clear.
    const fs::path aside = fmt::format("{}.replaced-{}", target_.string(), ::getpid());
    plain_rename(target_, aside);
    try {
        plain_rename(staged_, target_);
    } catch (const Error&) {
        plain_rename(aside, target_);
        throw;
    }
    plain_rename(aside, staged_);
}

}  // namespace shardwright
