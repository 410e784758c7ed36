#include "converters/containers/spill.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <system_error>

#include "core/base/checked.h"
#include "core/base/units.h"

namespace shardwright {
namespace {

/// Only whole blocks of the file system can be given back.
constexpr std::int64_t spill_block_bytes = 4 * kibibyte;

std::string scratch_folder() {
    const char* chosen = std::getenv("TMPDIR");
    return chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
}

}  // namespace

struct Spill::File {
    std::string folder = scratch_folder();
    int descriptor;
    std::atomic<std::int64_t> end = 0;

    File() {
        std::string path = folder + "/shardwright-XXXXXX";
        descriptor = ::mkostemp(path.data(), O_CLOEXEC);
        if (descriptor < 0) throw failure(errno);
        ::unlink(path.c_str());
    }
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File() { ::close(descriptor); }

    /// The file of the spills that exist now, or a new one.
    static std::shared_ptr<File> shared() {
        static std::mutex mutex;
        static std::weak_ptr<File> current;
        const std::scoped_lock lock(mutex);
        std::shared_ptr<File> file = current.lock();
        if (!file) current = file = std::make_shared<File>();
        return file;
    }

    [[nodiscard]] Error failure(int code) const {
        return {ErrorKind::io,
                "cannot keep decompressed data in {}: {}. Set TMPDIR to a folder on a disk with room for it.", folder,
                std::generic_category().message(code)};
    }

    /// `call` is pread or pwrite.
    template <typename Call, typename Byte>
    void transfer(Call call, std::int64_t offset, std::span<Byte> bytes) const {
        while (!bytes.empty()) {
            const ssize_t count = call(descriptor, bytes.data(), bytes.size(), offset);
            if (count < 0 && errno == EINTR) continue;
            if (count <= 0) throw failure(count < 0 ? errno : EIO);
            bytes = bytes.subspan(static_cast<std::size_t>(count));
            offset += count;
        }
    }
};

Spill::Spill(std::int64_t size)
    : file_(File::shared()),
      size_(checked_multiply(divide_up(size, spill_block_bytes), spill_block_bytes)),
      begin_(file_->end.fetch_add(size_)) {}

Spill::~Spill() {
    // Where a file system cannot punch holes, the room comes back with the last spill.
    ::fallocate(file_->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, begin_, size_);
}

void Spill::write(std::int64_t offset, std::span<const std::byte> bytes) const {
    file_->transfer(::pwrite, checked_add(begin_, offset), bytes);
}

void Spill::read(std::int64_t offset, std::span<std::byte> into) const {
    file_->transfer(::pread, begin_ + offset, into);
}

}  // namespace shardwright
