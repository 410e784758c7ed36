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

#include "core/storage/local/in_place.h"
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
    return fs::is_directory(path, failure) && contents_of(path).empty();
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

bool is_filled_in_place(const fs::path& entry) {
    return is_real_folder(entry) && !is_present(aside_for(entry)) && must_stay_in_place(entry);
}

/// Calls `visit` with the status of each file at or below `path`, as far as they can be seen.
template <typename Visit>
void visit_files(const fs::path& path, const Visit& visit) {
    struct stat status{};
    if (::lstat(path.c_str(), &status) != 0) return;
    if (!S_ISDIR(status.st_mode)) return visit(status);
    std::error_code failure;
    for (fs::directory_iterator entry(path, failure), end; !failure && entry != end; entry.increment(failure)) {
        if (!is_leftover_name(entry->path().filename().native())) visit_files(entry->path(), visit);
    }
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
        // A bucket may be unable to rename a folder, and the single files that it can take must not be held up by that.
        remove_tree(renames(folder, doomed) ? doomed : folder);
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

Diagnostic modes_not_kept(const fs::path& target) {
    return harm("modes-not-kept",
                "Not everybody can read the source, but the file system of {} takes no permissions, so others could "
                "read it there. Write into a folder that exists, whose permissions then decide.",
                target.string());
}

}  // namespace

bool is_occupied(const fs::path& target) {
    const fs::path entry = entry_of(target);
    return is_present(entry) && !is_empty_folder(entry);
}

void check_target(const fs::path& target, bool may_replace, const TargetRules& rules) {
    if (target.empty()) throw Error(ErrorKind::usage, "the target's path is empty");
    const fs::path entry = entry_of(target);
    if (!is_present(entry)) return;
    if (std::error_code unreachable; fs::is_other(entry, unreachable)) {
        throw Error(ErrorKind::usage, "{} is neither a file nor a folder", target.string());
    }
    const bool is_in_place = is_filled_in_place(entry);
    if (is_in_place && !rules.is_folder) {
        throw Error(ErrorKind::usage, "{} is a folder that cannot give way to a file. Name a file inside it.",
                    target.string());
    }
    if (const fs::path here = fs::current_path(); contains(entry, here) && !(is_in_place && entry == here)) {
        throw Error(ErrorKind::usage, "{} holds the working directory, so it cannot be the target", target.string());
    }
    // What a killed run has half replaced is judged once it is put back.
    if (!is_occupied(entry) || is_present(entry / inner_aside_name)) return;
    if (rules.guard != nullptr) rules.guard(target.has_filename() ? target : target.parent_path());
    if (may_replace) return;
    throw Error(ErrorKind::usage, refusal("target-exists", "{} already exists.", target.string())
                                      .in_file(target.string())
                                      .with({"force", "", "Replace it"}));
}

TreeSize size_of_target(const fs::path& target) {
    TreeSize size;
    visit_files(entry_of(target), [&](const struct stat& file) {
        ++size.files;
        size.bytes += file.st_size;
    });
    return size;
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
    const fs::path entry = entry_of(target);
    const fs::path workspace = is_filled_in_place(entry) ? entry / inner_workspace_name : workspace_for(entry);
    const fs::space_info space = fs::space(existing_ancestor(workspace), failure);
    constexpr auto unknown = std::numeric_limits<std::int64_t>::max();
    // Some FUSE file systems report no capacity at all.
    if (failure || space.capacity == 0) return unknown;
    std::uintmax_t bytes = space.available;
    visit_files(workspace,
                [&](const struct stat& file) { bytes += static_cast<std::uintmax_t>(file.st_blocks) * 512; });
    return static_cast<std::int64_t>(std::min<std::uintmax_t>(bytes, unknown));
}

StagedTarget::StagedTarget(const fs::path& target, bool may_replace, const TargetRules& rules)
    : may_replace_(may_replace), rules_(rules) {
    check_target(target, may_replace, rules);
    target_ = entry_of(target);
    is_in_place_ = is_filled_in_place(target_);
    workspace_ = is_in_place_ ? target_ / inner_workspace_name : workspace_for(target_);
    anchor_ = existing_ancestor(target_);
    try {
        lock();
        is_in_place_ ? undo_filling(target_) : settle_aside();
        clear_earlier_runs(workspace_);
        check_target(target, may_replace, rules);  // It may have been put back, or made by the run that held the lock.
        make_own_folder(unused_name_in(workspace_));
        try_renaming();
        try_permissions();
    } catch (...) {
        release();
        throw;
    }
}

/// What is made in it is born with the group and the ACL that it will keep, and is out of the others' reach meanwhile.
void StagedTarget::make_own_folder(const fs::path& own) {
    std::error_code absent;
    const bool has_folder = rules_.is_folder && fs::is_directory(target_, absent);
    is_given_ = has_folder && !is_in_place_ && can_imitate(target_);
    if (is_given_ || is_in_place_) {
        rules_.readers = {};
    } else if (is_present(target_)) {
        rules_.readers = rules_.readers.shared_with(readers_of({{target_.string()}}, target_.parent_path()));
    }
    const mode_t mode = rules_.readers.is_everyone && !is_given_ ? 0777 : 0700;
    if (::mkdir(own.c_str(), mode) != 0) throw system_error("create", target_, errno);
    staged_ = own / staged_name;
    if (is_given_) copy_permissions(target_, own);
}

/// Some mounted buckets rename nothing, and some no folder with a file in it. Hours of writing must not come first.
void StagedTarget::try_renaming() const {
    const fs::path trial = staged_.parent_path() / "trial";
    if (rules_.is_folder && ::mkdir(trial.c_str(), 0777) != 0) throw system_error("create", target_, errno);
    std::ignore = Descriptor(rules_.is_folder ? trial / "file" : trial, O_WRONLY | O_CREAT);
    if (renames(trial, staged_.parent_path() / "tried")) return;
    const std::string cause = std::generic_category().message(errno);
    throw Error(ErrorKind::io,
                refusal("no-rename",
                        "{} cannot be made to appear whole, since renaming a {} fails there: {}. If that is a mounted "
                        "bucket, write to a disk and upload the result.",
                        target_.string(), rules_.is_folder ? "folder" : "file", cause));
}

void StagedTarget::try_permissions() const {
    if (!restrict_to(rules_.readers, staged_.parent_path() / "tried")) {
        refuse_harms({{modes_not_kept(target_)}}, rules_.allow);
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

Diagnostics StagedTarget::settle_permissions() const {
    if (is_given_) copy_permissions(staged_.parent_path(), staged_);
    if (rules_.readers.is_everyone) return {};
    if (restrict_to(rules_.readers, staged_)) {
        return {note("kept-private", "Not everybody can read the source, so the target is closed to the others too.")};
    }
    Diagnostics lost{modes_not_kept(target_)};
    refuse_harms(lost, rules_.allow);
    return lost;
}

Diagnostics StagedTarget::commit() {
    if (!is_present(staged_.parent_path())) {
        throw Error(ErrorKind::io, "{} has been removed. Is another process writing {}?",
                    staged_.parent_path().string(), target_.string());
    }
    Diagnostics notices = settle_permissions();
    sync_tree(staged_);
    for (fs::path made = target_.parent_path(); made != anchor_; made = made.parent_path()) {
        sync_folder(made.parent_path());
    }
    check_target(target_, may_replace_, rules_);
    is_in_place_ ? commit_in_place() : commit_by_rename();
    return notices;
}

void StagedTarget::commit_by_rename() const {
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

void StagedTarget::commit_in_place() const {
    try {
        fill_in_place(target_, staged_);
    } catch (const Error&) {
        undo_filling(target_);
        throw;
    }
    in_context(fmt::format("{} is in place, but may not outlast a power cut", target_.string()),
               [&] { sync_folder(target_); });
}

StagedTarget::Move StagedTarget::move_into_place() const {
    const bool is_taken = is_present(target_);
    if (try_rename(staged_, target_, is_taken ? RENAME_EXCHANGE : RENAME_NOREPLACE)) {
        return is_taken ? Move::exchanged : Move::none_there;
    }
    // One file replaces another in one step on any file system.
    if (!is_taken || (!is_real_folder(staged_) && !is_real_folder(target_))) {
        if (!renames(staged_, target_)) throw system_error("create", target_, errno);
        return is_taken ? Move::overwritten : Move::none_there;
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
    if (is_in_place_) {
        if (::mkdir(staged_.c_str(), 0777) != 0) throw system_error("remove", target_, errno);
        commit_in_place();
        release();
        ::rmdir(target_.c_str());  // A mount point stays, empty.
        return;
    }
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
