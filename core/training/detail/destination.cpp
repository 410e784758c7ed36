#include "core/training/detail/destination.h"

#include <fcntl.h>

#include <algorithm>

namespace shardwright::training::detail {
namespace {

namespace fs = std::filesystem;

const fs::path& cleared_path(const Destination& destination, bool overwrite) {
    const fs::path& path = destination.path;
    if (is_present(destination.twin)) {
        throw Error(ErrorKind::usage, "{} exists, and a load could take it for {}. Remove it, or choose another path.",
                    destination.twin.string(), path.string());
    }
    if (std::error_code absent;
        !overwrite && is_present(path) && !(fs::is_directory(path) && fs::is_empty(path, absent))) {
        throw Error(ErrorKind::usage, "{} already exists. Choose another path, or set `overwrite`.", path.string());
    }
    return path;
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
    marker = paths.folder.string().append(unfinished_suffix);
}

Reservation::Reservation(const Destination& destination, bool overwrite)
    : staged_(cleared_path(destination, overwrite), overwrite), marker_(destination.marker) {
    // An older checkpoint stays whole until it is replaced, and NeMo deletes whatever it finds marked.
    if (is_present(destination.path)) return;
    const Descriptor created(marker_, O_WRONLY | O_CREAT | O_NOFOLLOW);
    has_marked_ = true;
}

Reservation::~Reservation() {
    if (std::error_code ignored; has_marked_) fs::remove(marker_, ignored);
}

void Reservation::commit() {
    staged_.commit();
    has_marked_ = false;
    std::error_code failure;
    fs::remove(marker_, failure);
    if (failure) throw system_error("remove", marker_, failure.value());
    // Otherwise a power cut could bring the marker back, after older steps were deleted in favour of this one.
    sync_folder(fs::absolute(marker_).parent_path());
}

}  // namespace shardwright::training::detail
