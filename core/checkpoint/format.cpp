#include "core/checkpoint/format.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/base/units.h"
#include "core/storage/local/disk_store.h"
#include "core/storage/local/leftovers.h"
#include "core/storage/local/posix_file.h"

namespace shardwright {
namespace {

std::string format_names(std::span<const Format> formats) {
    std::vector<std::string> names;
    for (const Format& format : formats) {
        if (format.detect != nullptr) names.emplace_back(format.name);
    }
    return join(names, ", ");
}

/// "pt", "h5", "huggingface" and "torch_dist" are near no format's name, but a suffix or a title has them.
bool is_known_as(const Format& format, const std::string& word) {
    constexpr std::size_t least_telling_length = 8;
    std::string title = lower_case(format.title);
    std::erase(title, ' ');
    return std::ranges::count(format.file_suffixes, "." + word) > 0 ||
           (word.size() >= least_telling_length && title.find(word) != std::string::npos);
}

}  // namespace

Location Location::of(const std::filesystem::path& path) {
    refuse_leftover(path);
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) throw system_error("open", path, errno);
    if (S_ISDIR(status.st_mode)) return {folder_store(path), ""};
    return {folder_store(path.parent_path()), path.filename().string()};
}

Checkpoint open_checkpoint(const Location& location, std::span<const Format> formats) {
    for (const Format& format : formats) {
        if (format.detect == nullptr || !format.detect(location)) continue;
        Checkpoint checkpoint = format.open(location);
        require_unchanged(*location.folder);
        checkpoint.format = format.name;
        std::ignore = in_context(checkpoint.label, [&] { return totals_of(checkpoint); });  // Later sums are safe.
        return checkpoint;
    }
    std::string hint;
    if (!location.file.empty()) {
        const SharedSource file = location.folder->open(location.file);
        reject_empty_or_lfs_pointer(*file);
        // Only now, since a sound HDF5 file may start with a block of zeros.
        if (file->head(4 * kibibyte).find_first_not_of('\0') == std::string::npos) {
            throw Error(ErrorKind::damaged, "{} starts with nothing but zeros. Was the save or the copy interrupted?",
                        file->label());
        }
    } else if (const auto& folders = location.folder->list().folders; !folders.empty()) {
        hint = fmt::format(" If it is in a folder inside ({}), name that one.", quote_some(folders));
    }
    throw Error(ErrorKind::unsupported, "{} is not a checkpoint in a known format ({}).{}", location.label(),
                format_names(formats), hint);
}

const Format& writable_format(std::string_view name, std::span<const Format> formats) {
    const std::string wanted = lower_case(trim(name));
    std::string_view meant;
    std::vector<std::string> writable;
    for (const Format& format : formats) {
        if (format.make_writer == nullptr) continue;
        if (format.name == wanted) return format;
        if (meant.empty() && is_known_as(format, wanted)) meant = format.name;
        writable.emplace_back(format.name);
    }
    throw Error(ErrorKind::usage, "cannot write the format '{}'. The formats are {}.{}", name, join(writable, ", "),
                suggestion(meant.empty() ? wanted : meant, writable));
}

void reject_empty_or_lfs_pointer(const ByteSource& file) {
    const std::string head = file.head(512);
    if (head.empty()) {
        throw Error(ErrorKind::damaged, "{} is empty. Was the save or the copy interrupted?", file.label());
    }
    if (!head.starts_with("version https://git-lfs")) return;
    std::string real_size;
    for (const std::string_view line : split(head, '\n')) {
        const auto size = line.starts_with("size ") ? parse_integer(trim(line.substr(5))) : std::nullopt;
        if (size) real_size = " of " + format_bytes(*size);
    }
    throw Error(ErrorKind::damaged, "{} is a Git LFS pointer, not the real file{}. Run `git lfs pull` in that folder.",
                file.label(), real_size);
}

}  // namespace shardwright
