#include "core/storage/local/in_place.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/storage/local/leftovers.h"
#include "core/storage/local/permissions.h"
#include "core/storage/local/posix_file.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

/// Inside the aside: the old entries, and an empty file for each new one. The latter are made once the former have all
/// been moved.
constexpr const char* old_entries = "old";
constexpr const char* new_names = "new";
constexpr const char* lost_and_found = "lost+found";

bool is_mount_point(const fs::path& folder) {
    struct statx own{};
    struct statx parent{};
    if (::statx(AT_FDCWD, folder.c_str(), 0, 0, &own) != 0) return false;
    return (own.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0 ||
           (::statx(AT_FDCWD, folder.parent_path().c_str(), 0, 0, &parent) == 0 &&
            (own.stx_dev_major != parent.stx_dev_major || own.stx_dev_minor != parent.stx_dev_minor));
}

void move_entry(const fs::path& from, const fs::path& to) {
    if (::rename(from.c_str(), to.c_str()) != 0) throw system_error("move", from, errno);
}

void make_folder(const fs::path& path) {
    if (::mkdir(path.c_str(), 0777) != 0) throw system_error("create", path, errno);
}

}  // namespace

bool must_stay_in_place(const fs::path& folder) {
    std::error_code failure;
    return is_mount_point(folder) || fs::equivalent(folder, ".", failure) || !can_imitate(folder) ||
           ::faccessat(AT_FDCWD, folder.parent_path().c_str(), W_OK, AT_EACCESS) != 0 ||
           is_present(folder / inner_workspace_name) || is_present(folder / inner_aside_name) ||
           is_present(folder / lost_and_found);
}

bool is_real_folder(const fs::path& path) {
    std::error_code failure;
    return fs::is_directory(fs::symlink_status(path, failure));
}

std::vector<std::string> contents_of(const fs::path& folder) {
    std::vector<std::string> names;
    std::error_code failure;
    for (fs::directory_iterator entry(folder, failure), end; !failure && entry != end; entry.increment(failure)) {
        std::string name = entry->path().filename().string();
        if (name == inner_workspace_name || name == inner_aside_name || name == lost_and_found) continue;
        names.push_back(std::move(name));
    }
    if (failure && failure != std::errc::no_such_file_or_directory) throw system_error("list", folder, failure.value());
    std::ranges::sort(names, natural_less);
    return names;
}

void fill_in_place(const fs::path& folder, const fs::path& staged) {
    const fs::path aside = folder / inner_aside_name;
    for (const fs::path& made : {aside, aside / old_entries, aside / new_names}) make_folder(made);
    sync_folder(aside);
    sync_folder(folder);
    for (const std::string& name : contents_of(folder)) move_entry(folder / name, aside / old_entries / name);
    sync_folder(aside / old_entries);
    sync_folder(folder);

    const std::vector<std::string> names = contents_of(staged);
    for (const std::string& name : names) std::ignore = Descriptor(aside / new_names / name, O_WRONLY | O_CREAT);
    sync_folder(aside / new_names);
    for (const std::string& name : names) move_entry(staged / name, folder / name);
    sync_folder(folder);
    move_entry(aside, staged.parent_path() / old_entries);
}

void undo_filling(const fs::path& folder) {
    const fs::path aside = folder / inner_aside_name;
    if (!is_present(aside)) return;
    for (const std::string& name : contents_of(aside / new_names)) remove_tree(folder / name);
    sync_folder(folder);
    remove_tree(aside / new_names);
    sync_folder(aside);
    for (const std::string& name : contents_of(aside / old_entries)) {
        if (is_present(folder / name)) {
            throw Error(ErrorKind::usage, "{} cannot be put back, since {} has taken its name. Remove one of them.",
                        (aside / old_entries / name).string(), (folder / name).string());
        }
        move_entry(aside / old_entries / name, folder / name);
    }
    sync_folder(folder);
    remove_tree(aside);
}

}  // namespace shardwright
