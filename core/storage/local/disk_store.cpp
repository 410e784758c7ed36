#include "core/storage/local/disk_store.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "core/base/elastic_thread_pool.h"
#include "core/base/stray_files.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/storage/identity.h"
#include "core/storage/local/file_version.h"
#include "core/storage/local/leftovers.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t long_read = 64 * kibibyte;

/// A file or a folder as it was found.
struct SeenVersion {
    fs::path path;  ///< Absolute, since the working directory may change.
    std::string label;
    FileVersion version;
};

Error changed(const std::string& label) {
    return {ErrorKind::io, "{} has changed since it was opened. Is something still writing it?", label};
}

void require_as_seen(const std::vector<SeenVersion>& seen_versions) {
    overlapped_for(seen_versions.size(), [&](std::size_t i) {
        const std::optional<FileVersion> now = FileVersion::at(seen_versions[i].path);
        if (!now || !now->is_same_as(seen_versions[i].version)) throw changed(seen_versions[i].label);
    });
}

/// The folders that were listed and the files that were read, through one store and those that came from it.
class VersionLog {
public:
    void add(SeenVersion seen_version) {
        const std::scoped_lock lock(mutex_);
        seen_versions_.push_back(std::move(seen_version));
    }

    [[nodiscard]] std::vector<SeenVersion> seen_versions() const {
        const std::scoped_lock lock(mutex_);
        return seen_versions_;
    }

private:
    mutable std::mutex mutex_;
    std::vector<SeenVersion> seen_versions_;
};

class FileSource final : public ByteSource {
public:
    FileSource(const fs::path& path, std::string name, const FileVersion& version,
               std::weak_ptr<VersionLog> version_log)
        : ByteSource(std::move(name), path.string()),
          file_(fs::absolute(path), O_RDONLY),
          found_as_(version),
          version_log_(std::move(version_log)) {}

    [[nodiscard]] std::int64_t size() const override { return found_as_.size(); }
    [[nodiscard]] bool was_read() const { return was_read_; }
    [[nodiscard]] SeenVersion seen_version() const { return {file_.path(), label(), found_as_}; }

private:
    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        const auto descriptor = open();
        // The system's own read-ahead keeps a disk busy, and many threads would only disturb it.
        if (std::ssize(into) >= long_read && is_on_a_disk(*descriptor)) ElasticThreadPool::Watch::excuse_step();
        while (!into.empty()) {
            const ssize_t count = ::pread(descriptor->get(), into.data(), into.size(), offset);
            if (count < 0 && errno == EINTR) continue;
            if (count < 0) throw system_error("read", label(), errno);
            if (count == 0) throw changed(label());
            into = into.subspan(static_cast<std::size_t>(count));
            offset += count;
        }
        // A trainer may save over the checkpoint meanwhile, and bytes of two saves must not be mixed.
        if (!FileVersion::of(*descriptor, label()).is_same_as(found_as_)) throw changed(label());
    }

    [[nodiscard]] std::shared_ptr<const Descriptor> open() const {
        if (!was_read_ && !was_read_.exchange(true)) {
            if (const auto version_log = version_log_.lock()) version_log->add(seen_version());
        }
        try {
            return file_.open();
        } catch (const Error& error) {
            if (error.kind() == ErrorKind::not_found) throw changed(label());
            throw;
        }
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

    PooledFile file_;
    FileVersion found_as_;
    std::weak_ptr<VersionLog> version_log_;
    mutable std::atomic<bool> was_read_ = false;
    mutable std::once_flag has_asked_;
    mutable bool is_on_a_disk_ = false;
};

SharedSource find_file(const fs::path& path, std::string name, std::weak_ptr<VersionLog> version_log) {
    const std::optional<FileVersion> version = FileVersion::at(path);
    if (!version) return nullptr;
    if (!version->is_file()) throw Error(ErrorKind::unsupported, "{} is not a regular file", path.string());
    return std::make_shared<FileSource>(path, std::move(name), *version, std::move(version_log));
}

Store::Listing names_in(const fs::path& path) {
    Store::Listing names;
    std::error_code failure;
    fs::directory_iterator entry(path.empty() ? "." : path, failure);
    for (; !failure && entry != fs::directory_iterator(); entry.increment(failure)) {
        std::string name = entry->path().filename().string();
        if (is_stray_name(name) || is_leftover_name(name)) continue;
        std::error_code broken_link;
        (entry->is_directory(broken_link) ? names.folders : names.files).push_back(std::move(name));
    }
    if (failure) throw system_error("list", path, failure.value());
    std::ranges::sort(names.files, natural_less);
    std::ranges::sort(names.folders, natural_less);
    return names;
}

/// Keeps the last listing of very many names while its folder stays the same. Each format and each trainer looks into
/// the folders of a step, and one of them may be full of pictures.
class CrowdedListing {
public:
    [[nodiscard]] std::shared_ptr<const Store::Listing> list(const fs::path& path) {
        constexpr std::size_t least_crowd = 10'000;
        std::error_code unknown;
        const fs::file_time_type time = fs::last_write_time(path, unknown);
        if (const std::scoped_lock lock(mutex_); names_ && !unknown && path == path_ && time == time_) return names_;
        auto names = std::make_shared<const Store::Listing>(names_in(path));
        if (names->files.size() < least_crowd) return names;
        const std::scoped_lock lock(mutex_);
        path_ = path;
        time_ = time;
        return names_ = std::move(names);
    }

private:
    std::mutex mutex_;
    fs::path path_;
    fs::file_time_type time_;
    std::shared_ptr<const Store::Listing> names_;
};

/// A folder's names, and those of the folders through which it was reached. Opening each of a run's steps then lists
/// the run only once, although readers look at what lies around them.
struct ListedFolder {
    fs::path path;
    std::shared_ptr<const Store::Listing> names;
    std::shared_ptr<const ListedFolder> above;
    std::shared_ptr<CrowdedListing> crowd;  ///< Shared with all folders that are reached from this one.
};

std::shared_ptr<const ListedFolder> list_folder(const fs::path& path, VersionLog& version_log,
                                                std::shared_ptr<CrowdedListing> crowd,
                                                std::shared_ptr<const ListedFolder> above = nullptr) {
    const fs::path place = path.empty() ? "." : path;
    if (const auto version = FileVersion::at(place)) version_log.add({fs::absolute(place), place.string(), *version});
    auto names = crowd->list(path);
    return std::make_shared<const ListedFolder>(
        ListedFolder{path, std::move(names), std::move(above), std::move(crowd)});
}

class FolderStore final : public Store {
public:
    FolderStore(std::shared_ptr<const ListedFolder> listed, std::shared_ptr<VersionLog> version_log)
        : listed_(std::move(listed)), folder_(listed_->path), version_log_(std::move(version_log)) {}

    [[nodiscard]] FileLabel label(const std::string& name) const override {
        if (name.empty()) return folder_.empty() ? "." : folder_.string();
        return (folder_ / name).string();
    }

    [[nodiscard]] const Listing& list() const override { return *listed_->names; }

    [[nodiscard]] SharedSource find(const std::string& name) const override {
        return find_file(inside(name), name, version_log_);
    }

    [[nodiscard]] std::shared_ptr<const Store> subfolder(const std::string& name) const override {
        if (std::error_code absent; !fs::is_directory(inside(name), absent)) return nullptr;
        return store_at(folder_ / name, has_folder(name) ? listed_ : nullptr);
    }

    [[nodiscard]] std::pair<std::shared_ptr<const Store>, std::string> parent() const override {
        fs::path own = folder_.has_filename() ? folder_ : folder_.parent_path();
        if (listed_->above) return {std::make_shared<FolderStore>(listed_->above, version_log_), own.filename()};
        try {
            if (own.empty() || own.filename() == "." || own.filename() == "..") {
                own = fs::canonical(own.empty() ? "." : own);
            }
            if (!own.has_filename()) return {};
            return {store_at(own.parent_path()), own.filename().string()};
        } catch (const std::runtime_error&) {
            return {};
        }
    }

    [[nodiscard]] std::optional<Stat> stat(const std::string& name) const override {
        const fs::path path = inside(name);
        struct stat status{};
        if (::lstat(path.c_str(), &status) != 0) {
            if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
            throw system_error("open", path, errno);
        }
        Stat found{.is_link = S_ISLNK(status.st_mode)};
        found.leads_nowhere = found.is_link && ::stat(path.c_str(), &status) != 0;
        found.size = S_ISREG(status.st_mode) ? status.st_size : 0;
        found.time += std::chrono::seconds(status.st_mtim.tv_sec) + std::chrono::nanoseconds(status.st_mtim.tv_nsec);
        return found;
    }

    [[nodiscard]] std::pair<std::shared_ptr<const Store>, std::string> follow(const std::string& name) const override {
        try {
            if (!fs::is_symlink(inside(name))) return {};
            const fs::path end = fs::weakly_canonical(fs::absolute(folder_ / fs::read_symlink(folder_ / name)));
            const bool is_beside = fs::equivalent(end.parent_path(), label("").c_str());
            return {is_beside ? with_log(version_log_) : store_at(end.parent_path()), end.filename().string()};
        } catch (const std::runtime_error&) {
            return {};
        }
    }

    [[nodiscard]] const VersionLog& version_log() const { return *version_log_; }

    [[nodiscard]] std::shared_ptr<const Store> with_log(std::shared_ptr<VersionLog> version_log) const {
        return std::make_shared<FolderStore>(listed_, std::move(version_log));
    }

private:
    [[nodiscard]] std::shared_ptr<const Store> store_at(const fs::path& path,
                                                        std::shared_ptr<const ListedFolder> above = nullptr) const {
        return std::make_shared<FolderStore>(list_folder(path, *version_log_, listed_->crowd, std::move(above)),
                                             version_log_);
    }

    [[nodiscard]] fs::path inside(const std::string& name) const {
        const auto parts = split(name, '/');
        if (name.empty() || name.starts_with('/') || name.find('\0') != std::string::npos ||
            std::ranges::find(parts, "..") != parts.end()) {
            throw Error(ErrorKind::damaged, "{}: the index names '{}', which is outside the folder", label(""),
                        printable(name));
        }
        return folder_ / name;
    }

    std::shared_ptr<const ListedFolder> listed_;
    const fs::path& folder_;
    std::shared_ptr<VersionLog> version_log_;
};

std::string version_now(const std::string& address) {
    try {
        const std::optional<FileVersion> version = FileVersion::at(address);
        return version ? version->text() : "";
    } catch (const Error&) {
        return "";  // A label need not be a path, and a file that cannot be asked differs from what it was.
    }
}

}  // namespace

Identity Identity::of(std::span<const SharedSource> sources) {
    Identity identity;
    for (const SharedSource& source : sources) {
        const auto* on_disk = dynamic_cast<const FileSource*>(source.get());
        std::error_code no_path;
        identity.files.push_back({fs::absolute(source->label().c_str(), no_path),
                                  on_disk != nullptr ? on_disk->seen_version().version.text() : ""});
        if (on_disk != nullptr) identity.files.back().address = on_disk->seen_version().path;
    }
    std::ranges::sort(identity.files, std::greater(),
                      [](const File& file) { return std::tie(file.address, file.version); });
    const auto twins = std::ranges::unique(identity.files, {}, &File::address);
    identity.files.erase(twins.begin(), twins.end());
    std::ranges::reverse(identity.files);
    // A source may stand for a file without being one, as when a step gives it another name.
    for (File& file : identity.files) {
        if (file.version.empty()) file.version = version_now(file.address);
    }
    return identity;
}

bool Identity::is_lasting() const {
    return std::ranges::any_of(files, [](const File& file) { return !file.version.empty(); });
}

bool Identity::is_current() const {
    return std::ranges::all_of(files, [](const File& file) { return version_now(file.address) == file.version; });
}

std::shared_ptr<const Store> folder_store(const fs::path& folder) {
    const auto version_log = std::make_shared<VersionLog>();
    return std::make_shared<FolderStore>(list_folder(folder, *version_log, std::make_shared<CrowdedListing>()),
                                         version_log);
}

std::shared_ptr<const Store> for_new_opening(std::shared_ptr<const Store> folder) {
    const auto* on_disk = dynamic_cast<const FolderStore*>(folder.get());
    return on_disk != nullptr ? on_disk->with_log(std::make_shared<VersionLog>()) : std::move(folder);
}

SharedSource open_file(const fs::path& path) {
    SharedSource source = find_file(path, path.filename().string(), {});
    if (!source) throw system_error("open", path, ENOENT);
    return source;
}

void require_unchanged(const Store& folder) {
    if (const auto* on_disk = dynamic_cast<const FolderStore*>(&folder)) {
        require_as_seen(on_disk->version_log().seen_versions());
    }
}

bool may_have_been_read(const ByteSource& file) {
    const auto* on_disk = dynamic_cast<const FileSource*>(&file);
    return on_disk == nullptr || on_disk->was_read();
}

void require_unchanged(std::span<const SharedSource> files, WhichFiles which) {
    std::vector<SeenVersion> seen_versions;
    for (const SharedSource& file : files) {
        const auto* on_disk = dynamic_cast<const FileSource*>(file.get());
        if (on_disk != nullptr && (which == WhichFiles::all || on_disk->was_read())) {
            seen_versions.push_back(on_disk->seen_version());
        }
    }
    require_as_seen(seen_versions);
}

}  // namespace shardwright
