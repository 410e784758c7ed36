#include "core/storage/store.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <typeinfo>

#include "core/base/crew.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/storage/posix_file.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t long_read = 64 * kibibyte;

class FileSource final : public ByteSource {
public:
    FileSource(const fs::path& path, std::string name, const struct stat& status)
        : ByteSource(std::move(name), path.string()), file_(fs::absolute(path), O_RDONLY), opened_as_(status) {}

    [[nodiscard]] std::int64_t size() const override { return opened_as_.st_size; }

private:
    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        const auto descriptor = file_.open();
        // The system's own read-ahead keeps a disk busy, and many threads would only disturb it.
        if (std::ssize(into) >= long_read && is_on_a_disk(*descriptor)) Crew::Watch::excuse_step();
        while (!into.empty()) {
            const ssize_t count = ::pread(descriptor->get(), into.data(), into.size(), offset);
            if (count < 0 && errno == EINTR) continue;
            if (count < 0) throw system_error("read", label(), errno);
            if (count == 0) throw changed();
            into = into.subspan(static_cast<std::size_t>(count));
            offset += count;
        }
        // A trainer may save over the checkpoint meanwhile, and bytes of two saves must not be mixed.
        struct stat now{};
        if (::fstat(descriptor->get(), &now) != 0) throw system_error("read", label(), errno);
        const bool is_same = now.st_size == opened_as_.st_size && now.st_mtim.tv_sec == opened_as_.st_mtim.tv_sec &&
                             now.st_mtim.tv_nsec == opened_as_.st_mtim.tv_nsec;
        if (!is_same) throw changed();
    }

    [[nodiscard]] bool is_on_a_disk(const Descriptor& descriptor) const {
        std::call_once(has_asked_, [&] {
            struct statfs system{};
            if (::fstatfs(descriptor.get(), &system) != 0) return;
            const auto kind = static_cast<std::uint32_t>(system.f_type);
            is_on_a_disk_ = kind == EXT4_SUPER_MAGIC || kind == XFS_SUPER_MAGIC || kind == BTRFS_SUPER_MAGIC;
        });
        return is_on_a_disk_;
    }

    [[nodiscard]] Error changed() const {
        return {ErrorKind::io, "{} has changed since it was opened. Is something still writing it?", label()};
    }

    PooledFile file_;
    struct stat opened_as_;
    mutable std::once_flag has_asked_;
    mutable bool is_on_a_disk_ = false;
};

class Placeholder final : public ByteSource {
public:
    using ByteSource::ByteSource;

    [[nodiscard]] std::int64_t size() const override { throw Error(ErrorKind::damaged, "{} is missing", label()); }

private:
    void read_within(std::int64_t /*offset*/, std::span<std::byte> /*into*/) const override {}
};

SharedSource find_file(const fs::path& path, std::string name) {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) {
        if (errno == ENOENT || errno == ENOTDIR) return nullptr;
        throw system_error("open", path, errno);
    }
    if (!S_ISREG(status.st_mode)) throw Error(ErrorKind::unsupported, "{} is not a regular file", path.string());
    return std::make_shared<FileSource>(path, std::move(name), status);
}

class FolderStore final : public Store {
public:
    explicit FolderStore(fs::path folder) : folder_(std::move(folder)) {
        std::error_code failure;
        fs::directory_iterator entry(folder_.empty() ? "." : folder_, failure);
        for (; !failure && entry != fs::directory_iterator(); entry.increment(failure)) {
            std::string name = entry->path().filename().string();
            if (name.starts_with("._")) continue;  // macOS leaves one beside every file that it copies.
            std::error_code broken_link;
            (entry->is_directory(broken_link) ? listing_.folders : listing_.files).push_back(std::move(name));
        }
        if (failure) throw system_error("list", folder_, failure.value());
        std::ranges::sort(listing_.files, natural_less);
        std::ranges::sort(listing_.folders, natural_less);
    }

    [[nodiscard]] std::string label(const std::string& name) const override {
        if (name.empty()) return folder_.empty() ? "." : folder_.string();
        return (folder_ / name).string();
    }

    [[nodiscard]] const Listing& list() const override { return listing_; }

    [[nodiscard]] SharedSource find(const std::string& name) const override { return find_file(inside(name), name); }

    [[nodiscard]] std::shared_ptr<const Store> subfolder(const std::string& name) const override {
        std::error_code absent;
        return fs::is_directory(inside(name), absent) ? folder_store(folder_ / name) : nullptr;
    }

    [[nodiscard]] std::pair<std::shared_ptr<const Store>, std::string> parent() const override {
        fs::path own = folder_.has_filename() ? folder_ : folder_.parent_path();
        try {
            if (own.empty() || own.filename() == "." || own.filename() == "..") {
                own = fs::canonical(own.empty() ? "." : own);
            }
            if (!own.has_filename()) return {};
            return {folder_store(own.parent_path()), own.filename().string()};
        } catch (const std::runtime_error&) {
            return {};
        }
    }

private:
    [[nodiscard]] fs::path inside(const std::string& name) const {
        const auto parts = split(name, '/');
        if (name.empty() || name.starts_with('/') || name.find('\0') != std::string::npos ||
            std::ranges::find(parts, "..") != parts.end()) {
            throw Error(ErrorKind::damaged, "{}: the index names '{}', which is outside the folder", label(""),
                        printable(name));
        }
        return folder_ / name;
    }

    fs::path folder_;
    Listing listing_;
};

}  // namespace

SharedSource Store::open(const std::string& name) const {
    SharedSource source = find(name);
    if (!source) throw Error(ErrorKind::damaged, "{} is missing", label(name));
    return source;
}

SharedSource Store::open_or_placeholder(const std::string& name) const {
    SharedSource source = find(name);
    return source ? source : std::make_shared<Placeholder>(name, label(name));
}

bool Store::has_file(const std::string& name) const {
    return std::ranges::binary_search(list().files, name, natural_less);
}

bool Store::has_folder(const std::string& name) const {
    return std::ranges::binary_search(list().folders, name, natural_less);
}

std::shared_ptr<const Store> folder_store(const fs::path& folder) {
    return std::make_shared<FolderStore>(folder);
}

SharedSource open_file(const fs::path& path) {
    SharedSource source = find_file(path, path.filename().string());
    if (!source) throw system_error("open", path, ENOENT);
    return source;
}

bool is_placeholder(const ByteSource& source) {
    return typeid(source) == typeid(Placeholder);
}

}  // namespace shardwright
