#include "core/storage/output_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "core/base/checked.h"
#include "core/base/units.h"

namespace shardwright {
namespace {

bool is_in_memory(const Descriptor& descriptor) {
    struct statfs system{};
    return ::fstatfs(descriptor.get(), &system) == 0 && system.f_type == TMPFS_MAGIC;
}

}  // namespace

OutputFile::OutputFile(const std::filesystem::path& path, std::string label, std::int64_t size)
    : file_(path, O_WRONLY), label_(std::move(label)), size_(size) {
    const Descriptor created(path, O_WRONLY | O_CREAT | O_EXCL);
    // Reserving the blocks finds a full disk or quota now, and keeps the file in few extents. On a tmpfs it would only
    // move the page allocation from all threads to this one.
    if (size > 0 && !is_in_memory(created) && ::fallocate(created.get(), 0, 0, size) != 0) {
        if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) throw system_error("write", label_, errno);
    }
    if (::ftruncate(created.get(), size) != 0) throw system_error("write", label_, errno);
}

void OutputFile::write(std::int64_t offset, std::span<const std::byte> bytes) const {
    const std::int64_t length = std::ssize(bytes);
    if (!fits(offset, length, size_)) {
        throw Error(ErrorKind::io, "{}: {} bytes at offset {} are outside the plan", label_, length, offset);
    }
    const auto descriptor = file_.open();
    for (std::int64_t done = 0; done < length;) {
        const ssize_t count =
            ::pwrite(descriptor->get(), bytes.data() + done, static_cast<std::size_t>(length - done), offset + done);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) throw system_error("write", label_, count < 0 ? errno : EIO);
        done += count;
    }
    // Starting the write-back now overlaps it with the reading. It is only a hint: `sync` reports any failure.
    if (length >= 128 * kibibyte) ::sync_file_range(descriptor->get(), offset, length, SYNC_FILE_RANGE_WRITE);
}

void OutputFile::sync() const {
    if (::fsync(file_.open()->get()) != 0) throw system_error("write", label_, errno);
}

void OutputFile::drop_cache() const {
    ::posix_fadvise(file_.open()->get(), 0, 0, POSIX_FADV_DONTNEED);
}

}  // namespace shardwright
