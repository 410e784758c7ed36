#include "core/storage/local/posix_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <map>
#include <system_error>

namespace shardwright {
namespace {

/// Keeps the most recently opened descriptors alive.
class DescriptorPool {
public:
    static DescriptorPool& instance() {
        static auto* const pool = new DescriptorPool;  // Never destroyed: files in static objects may outlive it.
        return *pool;
    }

    void keep(std::shared_ptr<const Descriptor> descriptor) {
        std::shared_ptr<const Descriptor> oldest;  // Closed after the lock is released.
        const std::scoped_lock lock(mutex_);
        kept_.push_back(std::move(descriptor));
        if (kept_.size() <= capacity_) return;
        oldest = std::move(kept_.front());
        kept_.pop_front();
    }

    void release(const std::shared_ptr<const Descriptor>& descriptor) {
        const std::scoped_lock lock(mutex_);
        std::erase(kept_, descriptor);
    }

    /// NFS may report a failed write only when the file is closed, and then no later fsync does. Every close reports
    /// it, so a twin is closed first.
    void check_before_closing(const Descriptor& descriptor, const std::filesystem::path& path) {
        const int twin = ::fcntl(descriptor.get(), F_DUPFD_CLOEXEC, 0);
        if ((twin >= 0 ? ::close(twin) : ::fdatasync(descriptor.get())) == 0) return;
        const int code = errno;
        const std::scoped_lock lock(mutex_);
        lost_writes_.emplace(path, code);
    }

    void require_no_lost_write(const std::filesystem::path& path) {
        const std::scoped_lock lock(mutex_);
        if (const auto lost = lost_writes_.find(path); lost != lost_writes_.end()) {
            throw system_error("write", path, lost->second);
        }
    }

private:
    static std::size_t half_of_the_limit() {
        rlimit limit{};
        return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 ? std::clamp<rlim_t>(limit.rlim_cur / 2, 4, 4096) : 64;
    }

    std::mutex mutex_;
    std::deque<std::shared_ptr<const Descriptor>> kept_;
    std::map<std::filesystem::path, int> lost_writes_;
    std::size_t capacity_ = half_of_the_limit();
};

std::shared_ptr<const Descriptor> open_for_pool(const std::filesystem::path& path, int flags) {
    if ((flags & O_ACCMODE) == O_RDONLY) return std::make_shared<const Descriptor>(path, flags);
    DescriptorPool::instance().require_no_lost_write(path);
    return {new Descriptor(path, flags), [path](const Descriptor* descriptor) {
                const std::unique_ptr<const Descriptor> owner(descriptor);
                DescriptorPool::instance().check_before_closing(*owner, path);
            }};
}

}  // namespace

Error system_error(std::string_view action, const std::filesystem::path& path, int code) {
    return {code == ENOENT ? ErrorKind::not_found : ErrorKind::io, "cannot {} {}: {}", action, path.string(),
            std::generic_category().message(code)};
}

void sync_folder(const std::filesystem::path& folder) {
    const Descriptor descriptor(folder, O_RDONLY | O_DIRECTORY);
    if (::fsync(descriptor.get()) != 0 && errno != EINVAL) throw system_error("sync", folder, errno);
}

void remove_tree(const std::filesystem::path& path) {
    std::error_code failure;
    std::filesystem::remove_all(path, failure);
    if (failure) throw system_error("remove", path, failure.value());
}

Descriptor::Descriptor(const std::filesystem::path& path, int flags)
    : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    if (number_ < 0) throw system_error((flags & O_CREAT) != 0 ? "create" : "open", path, errno);
}

Descriptor::~Descriptor() {
    ::close(number_);
}

PooledFile::~PooledFile() {
    if (const auto descriptor = descriptor_.lock()) DescriptorPool::instance().release(descriptor);
}

std::shared_ptr<const Descriptor> PooledFile::open() const {
    const std::scoped_lock lock(mutex_);
    auto descriptor = descriptor_.lock();
    if (!descriptor) {
        descriptor_ = descriptor = open_for_pool(path_, flags_);
        DescriptorPool::instance().keep(descriptor);
    }
    return descriptor;
}

}  // namespace shardwright
