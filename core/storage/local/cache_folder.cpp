#include "core/storage/local/cache_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <limits>
#include <vector>

#include "core/base/units.h"
#include "core/storage/crc32.h"
#include "core/storage/local/posix_file.h"
#include "core/storage/store.h"

namespace shardwright {
namespace {

constexpr std::string_view entry_suffix = ".kept";
/// What a small entry counts as, which bounds their number, and so the time that trimming takes.
constexpr std::int64_t least_entry_bytes = 64 * kibibyte;

/// An entry starts with this. It also tells one that a crash has left short, so nothing needs to be synced.
std::string seal_of(const std::string& name, std::string_view content) {
    return fmt::format("{} {:016x} {:08x}\n", name, content.size(), crc_of(content));
}

bool write_whole(int descriptor, std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) return false;
        bytes.remove_prefix(static_cast<std::size_t>(count));
    }
    return true;
}

std::int64_t users_cache_size() {
    const char* size = std::getenv("SHARDWRIGHT_CACHE_SIZE");
    if (size == nullptr || *size == '\0') return gibibyte;
    try {
        return parse_bytes(size);
    } catch (const Error&) {
        return 0;
    }
}

}  // namespace

CacheFolder CacheFolder::of_user() {
    const auto folder_in = [](const char* variable) {
        const char* value = std::getenv(variable);
        return std::filesystem::path(value != nullptr && *value == '/' ? value : "");
    };
    std::filesystem::path base = folder_in("XDG_CACHE_HOME");
    if (base.empty() && !folder_in("HOME").empty()) base = folder_in("HOME") / ".cache";
    return {base / "shardwright" / "figures", base.empty() ? 0 : users_cache_size()};
}

std::optional<std::string> CacheFolder::find(const std::string& name) const {
    if (!is_on()) return std::nullopt;
    const std::filesystem::path path = folder_ / (name + std::string(entry_suffix));
    std::string bytes;
    try {
        bytes = open_file(path)->read_all(limit_);
    } catch (const Error&) {
        return std::nullopt;
    }
    const std::size_t start = std::min(bytes.size(), seal_of(name, "").size());
    if (bytes.substr(0, start) != seal_of(name, std::string_view(bytes).substr(start))) return std::nullopt;
    // Its time of access says that it is in use. That of its last change stays, for others may be reading it.
    const std::array<timespec, 2> times{{{0, UTIME_NOW}, {0, UTIME_OMIT}}};
    ::utimensat(AT_FDCWD, path.c_str(), times.data(), 0);
    return bytes.erase(0, start);
}

void CacheFolder::keep(const std::string& name, std::string_view content) const {
    if (!is_on() || std::ssize(content) > limit_ / 2) return;
    std::error_code failure;
    std::filesystem::create_directories(folder_.parent_path(), failure);
    // Names and figures of a private checkpoint are private too.
    ::mkdir(folder_.c_str(), S_IRWXU);

    const std::string path = folder_ / (name + std::string(entry_suffix));
    std::string draft = path + ".XXXXXX";
    const int descriptor = ::mkostemp(draft.data(), O_CLOEXEC);
    if (descriptor < 0) return;
    const bool is_written = write_whole(descriptor, seal_of(name, content)) && write_whole(descriptor, content);
    if (::close(descriptor) != 0 || !is_written || ::rename(draft.c_str(), path.c_str()) != 0) ::unlink(draft.c_str());

    // Trimming looks at every entry, so a process does it at first, and then after each hundredth of the limit.
    static std::atomic<std::int64_t> untrimmed = std::numeric_limits<std::int64_t>::max() / 2;
    untrimmed += std::max<std::int64_t>(std::ssize(content), least_entry_bytes);
    if (untrimmed < limit_ / 100) return;
    untrimmed = 0;
    trim();
}

void CacheFolder::trim() const {
    struct Kept {
        std::pair<std::int64_t, std::int64_t> used;
        std::int64_t bytes;
        std::filesystem::path path;
    };
    std::vector<Kept> entries;
    std::int64_t total = 0;
    std::error_code failure;
    std::filesystem::directory_iterator entry(folder_, failure);
    for (; !failure && entry != std::filesystem::directory_iterator(); entry.increment(failure)) {
        struct stat status{};
        const bool is_ours = entry->path().filename().native().find(entry_suffix) != std::string::npos;
        if (!is_ours || ::lstat(entry->path().c_str(), &status) != 0) continue;
        const std::int64_t bytes = std::max<std::int64_t>(status.st_size, std::min(least_entry_bytes, limit_ / 16));
        entries.push_back({{status.st_atim.tv_sec, status.st_atim.tv_nsec}, bytes, entry->path()});
        total += bytes;
    }
    std::ranges::sort(entries, {}, &Kept::used);
    for (auto oldest = entries.begin(); total > limit_ && oldest != entries.end(); ++oldest) {
        ::unlink(oldest->path.c_str());
        total -= oldest->bytes;
    }
}

}  // namespace shardwright
