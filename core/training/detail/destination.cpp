#include "core/training/detail/destination.h"

#include <fcntl.h>

#include <algorithm>

namespace shardwright::training::detail {
namespace {

namespace fs = std::filesystem;

const fs::path& cleared_path(const Destination& destination, bool overwrite, const ReplaceGuard& guard) {
    const fs::path& path = destination.path;
    if (is_present(destination.twin)) {
        throw Error(ErrorKind::usage, "{} exists, and a load could take it for {}. Remove it, or choose another path.",
                    destination.twin.string(), path.string());
    }
    if (!overwrite && is_occupied(path)) {
        guard(path);
        throw Error(
            ErrorKind::usage,
            refusal("target-exists", "{} already exists. Choose another path, or set `overwrite`.", path.string()));
    }
    return path;
}

bool remove_marker(const fs::path& marker) {
    if (!is_present(marker)) return false;
    std::error_code failure;
    fs::remove(marker, failure);
    if (failure) throw system_error("remove", marker, failure.value());
    return true;
}

}  // namespace

Destination::Destination(const Backend& backend, const fs::path& asked, const std::string& format_name,
                         bool is_sharded) {
    const TwinPaths paths(asked, backend.file_suffix);
    if (!paths.folder.has_filename()) throw Error(ErrorKind::usage, "'{}' is no name for a checkpoint", asked.string());
    const std::string_view usual = is_sharded ? backend.folder_format : backend.file_format;
    format = &writable_format(format_name.empty() ? usual : format_name, backend.formats);
    const bool is_dot_ckpt = format->name == backend.file_format;
    is_one_file = is_dot_ckpt || std::ranges::count(format->file_suffixes, asked.extension().string()) > 0;
    path = is_dot_ckpt && (format_name.empty() || !asked.has_extension()) ? paths.file
           : is_one_file                                                  ? asked
                                                                          : paths.folder;
    twin = path == paths.file ? paths.folder : paths.file;
    stem = paths.folder;
}

Reservation::Reservation(const Destination& destination, bool overwrite, const ReplaceGuard& guard)
    : staged_(cleared_path(destination, overwrite, guard), overwrite,
              {.is_folder = !destination.is_one_file, .guard = guard}),
      stem_(fs::absolute(destination.stem)),
      marker_(stem_.string().append(is_occupied(destination.path) ? replacing_suffix : unfinished_suffix)) {
    const Descriptor created(marker_, O_WRONLY | O_CREAT | O_NOFOLLOW);
}

Reservation::~Reservation() {
    if (std::error_code ignored; !marker_.empty()) fs::remove(marker_, ignored);
}

void Reservation::commit() {
    // First, since the rename is one step: a kill just after it must not leave a whole checkpoint marked as unfinished.
    remove_marker(marker_);
    marker_.clear();
    staged_.commit();
    if (!remove_markers(stem_)) return;
    // Otherwise a power cut could bring a killed job's marker back, after older steps were deleted in favour of this
    // one.
    sync_folder(stem_.parent_path());
}

bool remove_markers(const fs::path& stem) {
    const bool had_one = remove_marker(stem.string().append(unfinished_suffix));
    return remove_marker(stem.string().append(replacing_suffix)) || had_one;
}

}  // namespace shardwright::training::detail
