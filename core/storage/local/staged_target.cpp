#include "core/storage/local/staged_target.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <limits>
#include <random>
#include <vector>

#include "core/storage/local/leftovers.h"
#include "core/storage/local/output_file.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

constexpr const char* lock_name = "lock";
constexpr const char* staged_name = "new";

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

/// A link to one is not.
bool is_real_folder(const fs::path& path) {
    std::error_code failure;
    return fs::is_directory(fs::symlink_status(path, failure));
}

fs::path existing_ancestor(const fs::path& entry) {
    fs::path folder = entry.parent_path();
    while (!is_present(folder)) folder = folder.parent_path();
    return folder;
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

bool renames(const fs::path& from, const fs::path& to) {
    return ::rename(from.c_str(), to.c_str()) == 0;
}

void remove_tree(const fs::path& path) {
    std::error_code failure;
    fs::remove_all(path, failure);
    if (failure) throw system_error("remove", path, failure.value());
}

fs::path unused_name_in(const fs::path& folder) {
    std::random_device random;
    return folder / fmt::format("{:08x}{:08x}", random(), random());
}

/// Each run has a folder of its own in the workspace.
std::vector<fs::path> run_folders_in(const fs::path& workspace) {
    std::vector<fs::path> folders;
    std::error_code failure;
    for (fs::directory_iterator entry(workspace, failure), end; !failure && entry != end; entry.increment(failure)) {
        if (entry->path().filename() != lock_name) folders.push_back(entry->path());
    }
    if (failure) throw system_error("list", workspace, failure.value());
    return folders;
}

void clear_earlier_runs(const fs::path& workspace) {
    for (const fs::path& folder : run_folders_in(workspace)) {
        // Under another name, a run that is still alive can neither add to it nor commit what is left of it.
        const fs::path doomed = unused_name_in(workspace);
        if (!renames(folder, doomed) && errno != ENOENT) throw system_error("remove", folder, errno);
        remove_tree(doomed);
    }
}

void sync_tree(const fs::path& top) {
    if (!is_real_folder(top)) return;
    std::error_code failure;
    for (fs::recursive_directory_iterator entry(top, failure), end; !failure && entry != end;
         entry.increment(failure)) {
        if (is_real_folder(entry->path())) sync_folder(entry->path());
    }
    if (failure) throw system_error("list", top, failure.value());
    sync_folder(top);
}

bool is_still_named(const Descriptor& file, const fs::path& path) {
    struct stat held{};
    struct stat named{};
    return ::fstat(file.get(), &held) == 0 && ::lstat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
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
    std::error_code failure;
    const fs::space_info space = fs::space(existing_ancestor(entry_of(target)), failure);
    constexpr auto unknown = std::numeric_limits<std::int64_t>::max();
    // Some FUSE file systems report no capacity at all.
    if (failure || space.capacity == 0) return unknown;
    return static_cast<std::int64_t>(std::min<std::uintmax_t>(space.available, unknown));
}

StagedTarget::StagedTarget(const fs::path& target, bool may_replace) : may_replace_(may_replace) {
    check_target(target, may_replace);
    target_ = entry_of(target);
    workspace_ = workspace_for(target_);
    anchor_ = existing_ancestor(target_);
    try {
        lock();
        settle_aside();
        clear_earlier_runs(workspace_);
        check_target(target, may_replace);  // It may have been put back, or made by the run that held the lock.
        const fs::path own = unused_name_in(workspace_);
        if (::mkdir(own.c_str(), 0777) != 0) throw system_error("create", target, errno);
        staged_ = own / staged_name;
    } catch (...) {
        release();
        throw;
    }
}

void StagedTarget::lock() {
    std::error_code failure;
    fs::create_directories(workspace_, failure);
    if (failure) throw system_error("create", target_, failure.value());
    if (fs::is_symlink(workspace_)) throw Error(ErrorKind::io, "{} is in the way: it is a link", workspace_.string());

    const fs::path path = workspace_ / lock_name;
    auto file = std::make_unique<Descriptor>(path, O_RDWR | O_CREAT | O_NOFOLLOW);
    // Other failures mean that the file system has no locks, which must not stop the work.
    const bool is_taken = ::flock(file->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (is_taken || !is_still_named(*file, path)) {
        throw Error(ErrorKind::usage, "another process is writing {}. Wait for it to end.", target_.string());
    }
    lock_ = std::move(file);
}

/// Deals with an old target that an earlier run set aside. It is given up only if that run's new one left the
/// workspace.
void StagedTarget::settle_aside() const {
    const fs::path aside = aside_for(target_);
    if (!is_present(aside)) return;
    if (!is_present(target_) || is_empty_folder(target_)) {
        if (!renames(aside, target_)) throw system_error("put back", target_, errno);
        return sync_folder(target_.parent_path());
    }
    for (const fs::path& folder : run_folders_in(workspace_)) {
        if (is_present(folder / staged_name)) continue;
        sync_folder(target_.parent_path());
        if (!renames(aside, folder / staged_name)) throw system_error("remove", aside, errno);
        return;
    }
    throw Error(ErrorKind::usage,
                "{} is what {} was when a run was killed while replacing it, and something else has taken that name "
                "since. Rename or remove one of them.",
                aside.string(), target_.string());
}

void StagedTarget::release() noexcept {
    std::error_code ignored;
    // While an old target is aside, the next run needs this one's folder to tell how far it got.
    if (!staged_.empty() && !is_present(aside_for(target_))) fs::remove_all(staged_.parent_path(), ignored);
    if (lock_) fs::remove(workspace_ / lock_name, ignored);
    lock_.reset();  // NFS keeps a removed file in its folder until it is closed.
    ::rmdir(workspace_.c_str());
}

StagedTarget::~StagedTarget() {
    release();
}

void StagedTarget::commit() {
    if (!is_present(staged_.parent_path())) {
        throw Error(ErrorKind::io, "{} has been removed. Is another process writing {}?",
                    staged_.parent_path().string(), target_.string());
    }
    sync_tree(staged_);
    for (fs::path made = target_.parent_path(); made != anchor_; made = made.parent_path()) {
        sync_folder(made.parent_path());
    }
    check_target(target_, may_replace_);
    const Move move = move_into_place();
    try {
        sync_folder(target_.parent_path());
    } catch (const Error& error) {
        if (undo(move)) throw error.within(target_.string());
        throw Error(error.kind(), "{} is in place, but may not outlast a power cut: {}", target_.string(),
                    error.what());
    }
    // In the workspace it is removed with the rest. If this fails, the next run tries again.
    if (move == Move::set_aside) std::ignore = renames(aside_for(target_), staged_);
}

StagedTarget::Move StagedTarget::move_into_place() const {
    const bool is_occupied = is_present(target_);
    if (try_rename(staged_, target_, is_occupied ? RENAME_EXCHANGE : RENAME_NOREPLACE)) {
        return is_occupied ? Move::exchanged : Move::none_there;
    }
    // One file replaces another in one step on any file system.
    if (!is_occupied || (!is_real_folder(staged_) && !is_real_folder(target_))) {
        if (!renames(staged_, target_)) throw system_error("create", target_, errno);
        return is_occupied ? Move::overwritten : Move::none_there;
    }
    const fs::path aside = aside_for(target_);
    if (!renames(target_, aside)) throw system_error("replace", target_, errno);
    if (renames(staged_, target_)) return Move::set_aside;
    const Error failure = system_error("replace", target_, errno);
    if (renames(aside, target_)) throw Error(failure);
    throw Error(failure.kind(), "{}. The old one is whole as {}: rename that back.", failure.what(), aside.string());
}

bool StagedTarget::undo(Move move) const {
    if (move == Move::exchanged) {
        return ::renameat2(AT_FDCWD, staged_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) == 0;
    }
    if (move == Move::overwritten || !renames(target_, staged_)) return false;
    if (move == Move::none_there || renames(aside_for(target_), target_)) return true;
    throw Error(ErrorKind::io, "{}. It is whole as {}: rename that back.",
                system_error("put back", target_, errno).what(), aside_for(target_).string());
}

void StagedTarget::remove_target() {
    if (!renames(target_, staged_)) throw system_error("remove", target_, errno);
    sync_folder(target_.parent_path());
    remove_tree(staged_);
}

void write_whole_file(const fs::path& target, std::string_view content) {
    std::error_code absent;
    if (fs::is_directory(target, absent)) throw system_error("write", target, EISDIR);
    if (fs::is_other(target, absent)) {
        std::ofstream stream(target, std::ios::binary);
        if (!(stream << content << std::flush)) throw system_error("write", target, errno);
        return;
    }
    // A link is written through, as by any program: /dev/stdout is one, and may lead to a file.
    StagedTarget staged(fs::is_symlink(target, absent) ? resolved(target) : target, true);
    const OutputFile file(staged.path(), target.string(), std::ssize(content));
    file.write(0, content);
    file.sync();
    staged.commit();
}

}  // namespace shardwright
