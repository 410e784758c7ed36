#include "core/storage/local/file_version.h"

#include <fcntl.h>

namespace shardwright {
namespace {

constexpr unsigned wanted_fields = STATX_TYPE | STATX_SIZE | STATX_INO | STATX_BTIME | STATX_MTIME | STATX_CTIME;

std::uint64_t nanoseconds_of(const statx_timestamp& time) {
    return static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

FileVersion::FileVersion(const struct statx& status)
    : is_file_(S_ISREG(status.stx_mode)),
      size_(static_cast<std::int64_t>(status.stx_size)),
      inode_(status.stx_ino),
      born_((status.stx_mask & STATX_BTIME) != 0 ? nanoseconds_of(status.stx_btime) : 0),
      modified_(nanoseconds_of(status.stx_mtime)),
      status_changed_(nanoseconds_of(status.stx_ctime)) {}

std::optional<FileVersion> FileVersion::at(const std::filesystem::path& path) {
    struct statx status{};
    if (::statx(AT_FDCWD, path.c_str(), 0, wanted_fields, &status) == 0) return FileVersion(status);
    if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
    const int code = errno;
    const Error failure = system_error("open", path, code);
    // A link that loops or leads into somebody else's folder is no failure of the storage, and will not go away.
    std::error_code unreachable;
    const bool is_bad_link = (code == ELOOP || code == EACCES) && std::filesystem::is_symlink(path, unreachable);
    throw Error(is_bad_link ? ErrorKind::unsupported : failure.kind(), "{}", failure.what());
}

FileVersion FileVersion::of(const Descriptor& descriptor, const std::string& label) {
    struct statx status{};
    if (::statx(descriptor.get(), "", AT_EMPTY_PATH, wanted_fields, &status) != 0) {
        throw system_error("read", label, errno);
    }
    return FileVersion(status);
}

std::string FileVersion::text() const {
    return fmt::format("{:x} {:x} {:x} {:x} {:x}", size_, inode_, born_, modified_, status_changed_);
}

bool FileVersion::is_same_as(const FileVersion& other) const {
    if (is_file_ != other.is_file_) return false;
    if (is_file_ && (size_ != other.size_ || modified_ != other.modified_)) return false;
    // The time of birth is there because a new file may get a removed one's number.
    if (inode_ == other.inode_ && born_ == other.born_) return true;
    // FUSE and SMB mounts may give a file another number whenever the kernel has forgotten it, and change nothing else.
    return status_changed_ == other.status_changed_ && born_ == other.born_;
}

}  // namespace shardwright
