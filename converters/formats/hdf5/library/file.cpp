#include "converters/formats/hdf5/library/file.h"

#include <algorithm>
#include <list>

#include "converters/formats/hdf5/containers.h"
#include "converters/formats/hdf5/library/driver.h"
#include "core/base/text.h"

namespace shardwright::hdf5 {
namespace {

/// An open object. With an empty path it is the file itself.
struct Kept {
    const File* owner;
    std::string path;
    Handle id;
};

/// The most recently used first. The Lock guards it. Never destroyed: files in static objects may outlive it.
std::list<Kept>& pool() {
    static auto* const kept = new std::list<Kept>;
    return *kept;
}

hid_t keep(Kept kept) {
    constexpr std::size_t capacity = 16;
    if (pool().size() == capacity) pool().pop_back();
    pool().push_front(std::move(kept));
    return pool().front().id;
}

std::optional<hid_t> find_kept(const File* owner, const std::string& path) {
    const auto found =
        std::ranges::find_if(pool(), [&](const Kept& kept) { return kept.owner == owner && kept.path == path; });
    if (found == pool().end()) return std::nullopt;
    pool().splice(pool().begin(), pool(), found);
    return found->id;
}

/// From version 3 on, the superblock marks a file until its writer closes it. The library looks at that mark only when
/// it locks the file itself.
void require_closed_hdf5(const ByteSource& source) {
    const std::optional<std::int64_t> start = find_superblock(source);
    if (!start) throw Error(ErrorKind::damaged, "{} is not an HDF5 file", source.label());
    const std::string superblock = source.read(*start, 12);
    constexpr int writer_flags = 0b101;
    if (superblock[8] < 3 || (superblock[11] & writer_flags) == 0) return;
    throw Error(ErrorKind::damaged,
                "{} is still being written, or its writer did not close it. If you know it to be whole, `h5clear -s` "
                "removes the mark.",
                source.label());
}

}  // namespace

File::File(SharedSource source) : source_(std::move(source)) {
    reject_empty_or_lfs_pointer(*source_);
    require_closed_hdf5(*source_);
    const Lock lock;
    OpenedFile opened = in_context(source_->label(), [&] { return open_with_driver(source_); });
    if (opened.recorded_size > source_->size()) {
        truncation_ = fmt::format("{} is truncated: it has {} of {} bytes", source_->label(), source_->size(),
                                  opened.recorded_size);
    }
    keep({this, "", std::move(opened.id)});
}

File::~File() {
    const Lock lock;
    pool().remove_if([&](const Kept& kept) { return kept.owner == this; });
}

Handle File::open(const std::string& path) const {
    const std::optional<hid_t> kept = find_kept(this, "");
    return Handle(H5Oopen(kept ? *kept : keep({this, "", open_with_driver(source_).id}), path.c_str(), H5P_DEFAULT));
}

hid_t File::keep_open(const std::string& path) const {
    const std::optional<hid_t> kept = find_kept(this, path);
    return kept ? *kept : keep({this, path, open(path)});
}

SharedSource FileFinder::find(const std::string& name, const SharedSource& holder) {
    if (name == ".") return holder;
    const std::string beside = holder->name().substr(0, holder->name().rfind('/') + 1);
    if (name.starts_with('/')) return find(stand_in_for(name, beside));
    return find(std::filesystem::path(beside + name).lexically_normal().string());
}

SharedSource FileFinder::find(const std::string& name) {
    if (const auto known = sources_.find(name); known != sources_.end()) return known->second;
    checkpoint_.files.push_back(folder_.open_or_placeholder(name));
    return sources_[name] = checkpoint_.files.back();
}

SharedFile FileFinder::open(const SharedSource& source) {
    SharedFile& file = files_[source.get()];
    if (!file) file = std::make_shared<File>(source);
    return file;
}

/// h5py records a path as its caller spelled it. An absolute one is never followed: it may be another copy by now.
/// The file is taken to be the longest end of the path that exists in the folder.
std::string FileFinder::stand_in_for(const std::string& absolute, const std::string& beside) {
    const std::string path = std::filesystem::path(absolute).lexically_normal().string();
    std::string name;
    for (std::size_t slash = 0; slash != std::string::npos; slash = path.find('/', slash + 1)) {
        name = beside + path.substr(slash + 1);
        if (folder_.find(name)) break;
    }
    const auto [known, is_new] = absolute_names_.try_emplace(name, path);
    if (known->second != path) {
        throw Error(ErrorKind::damaged, "'{}' and '{}' are outside the folder, and {} cannot stand in for both",
                    printable(known->second), printable(path), folder_.label(name));
    }
    if (is_new && absolute_names_.size() == 1) {
        checkpoint_.notices.push_back(note(
            "absolute-path", "Files that are named by absolute paths are looked for in the folder: {} stands for '{}'.",
            folder_.label(name), printable(path)));
    }
    return name;
}

}  // namespace shardwright::hdf5
