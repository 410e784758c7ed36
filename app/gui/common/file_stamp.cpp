#include "app/gui/common/file_stamp.h"

#include <sys/stat.h>

#include <QHashFunctions>

namespace shardwright::gui {
namespace {

/// A link counts as what it leads to, as in the Hugging Face cache.
std::uint64_t digest_of_file(const std::filesystem::path& file) {
    struct stat found = {};
    if (::stat(file.c_str(), &found) != 0 || S_ISDIR(found.st_mode)) return 0;
    return qHashMulti(std::filesystem::hash_value(file.filename()), found.st_ino, found.st_size, found.st_mtim.tv_sec,
                      found.st_mtim.tv_nsec, found.st_ctim.tv_sec, found.st_ctim.tv_nsec);
}

}  // namespace

FileStamp::FileStamp(std::vector<std::filesystem::path> paths)
    : paths_(std::make_shared<const std::vector<std::filesystem::path>>(std::move(paths))) {}

FileStamp FileStamp::renewed() const {
    if (!paths_) return {};
    // A sum, since a folder lists its entries in any order.
    std::uint64_t sum = 0;
    for (const std::filesystem::path& path : *paths_) {
        const std::uint64_t own = digest_of_file(path);
        sum += own;
        if (own != 0) continue;
        std::error_code failure;
        for (std::filesystem::recursive_directory_iterator entry(path, failure), end; !failure && entry != end;
             entry.increment(failure)) {
            sum += digest_of_file(entry->path());
        }
    }
    FileStamp now = *this;
    now.digest_ = sum | 1U;
    return now;
}

}  // namespace shardwright::gui
