#include "core/storage/local/output_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>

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
    create(O_EXCL);
}

OutputFile::OutputFile(const std::filesystem::path& path, std::string label, std::int64_t size, Shared shared)
    : file_(path, O_WRONLY), label_(std::move(label)), size_(size), shared_(std::move(shared)) {}

void OutputFile::create() const {
    if (is_created_) return;
    const std::scoped_lock lock(creation_);
    if (is_created_) return;
    // One at a time, so that a root which was cleared away is not made again.
    std::filesystem::path folder = shared_.root;
    for (const std::filesystem::path& name : file_.path().parent_path().lexically_relative(shared_.root)) {
        if (name == ".") continue;
        folder /= name;
        if (::mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) throw system_error("create", label_, errno);
    }
    create(0);
}

bool OutputFile::holds(std::span<const ByteAt> bytes) const {
    std::error_code absent;
    if (std::filesystem::file_size(file_.path(), absent) != static_cast<std::uintmax_t>(size_) || absent) return false;
    if (bytes.empty()) return true;
    const Descriptor file(file_.path(), O_RDONLY);
    ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_RANDOM);
    const auto is_there = [&](const ByteAt& wanted) {
        std::byte found{0};
        if (::pread(file.get(), &found, 1, wanted.offset) < 0) throw system_error("read", label_, errno);
        return found == wanted.value;
    };
    if (std::ranges::all_of(bytes, is_there)) return true;
    // This host's cache may be behind a file system that has it right.
    ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
    return std::ranges::all_of(bytes, is_there);
}

void OutputFile::create(int flags) const {
    const Descriptor created(file_.path(), O_WRONLY | O_CREAT | flags);
    // Reserving the blocks finds a full disk or quota now, and keeps the file in few extents. On a tmpfs it would only
    // move the page allocation from all threads to this one.
    if (size_ > 0 && !is_in_memory(created) && ::fallocate(created.get(), 0, 0, size_) != 0) {
        if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) throw system_error("write", label_, errno);
    }
    if (::ftruncate(created.get(), size_) != 0) throw system_error("write", label_, errno);
    is_created_ = true;
}

void OutputFile::write(std::int64_t offset, std::span<const std::byte> bytes) const {
    const std::int64_t length = std::ssize(bytes);
    if (!fits(offset, length, size_)) {
        throw Error(ErrorKind::io, "{}: {} bytes at offset {} are outside the plan", label_, length, offset);
    }
    create();
    const auto descriptor = file_.open();
    for (std::int64_t done = 0; done < length;) {
        const ssize_t count =
            ::pwrite(descriptor->get(), bytes.data() + done, static_cast<std::size_t>(length - done), offset + done);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) throw system_error("write", label_, count < 0 ? errno : EIO);
        done += count;
    }
    if (shared_.edges != nullptr) shared_.edges->add(offset, bytes);
    // Starting the write-back now overlaps it with the reading. It is only a hint: `sync` reports any failure.
    if (length >= 128 * kibibyte) ::sync_file_range(descriptor->get(), offset, length, SYNC_FILE_RANGE_WRITE);
}

void OutputFile::sync() const {
    if (is_created_ && ::fsync(file_.open()->get()) != 0) throw system_error("write", label_, errno);
}

void OutputFile::drop_cache() const {
    if (is_created_) ::posix_fadvise(file_.open()->get(), 0, 0, POSIX_FADV_DONTNEED);
}

}  // namespace shardwright
