#pragma once

#include <map>
#include <memory>

#include "converters/formats/hdf5/library/handle.h"
#include "core/checkpoint/format.h"

namespace shardwright::hdf5 {

/// An HDF5 file. The library needs half a megabyte for each that is open, so only the last few used are.
class File {
public:
    /// Throws if `source` is missing or is no HDF5 file.
    explicit File(SharedSource source);
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File();

    [[nodiscard]] const SharedSource& source() const { return source_; }

    /// How the file falls short of the size that it records, or "".
    [[nodiscard]] const std::string& truncation() const { return truncation_; }

    /// The group or dataset at `path`.
    [[nodiscard]] Handle open(const std::string& path) const;

    /// As `open`, for an object that is needed again and again. The result holds until the next call on any File.
    [[nodiscard]] hid_t keep_open(const std::string& path) const;

private:
    SharedSource source_;
    std::string truncation_;
};

using SharedFile = std::shared_ptr<const File>;

/// Finds the files that links and virtual datasets name, each once, and records them in a checkpoint.
class FileFinder {
public:
    FileFinder(const Store& folder, Checkpoint& checkpoint) : folder_(folder), checkpoint_(checkpoint) {}

    /// What `name` means in the file `holder`; a placeholder if that is missing. Throws if it leads out of the folder.
    [[nodiscard]] SharedSource find(const std::string& name, const SharedSource& holder);

    /// The file `name` of the folder, or a placeholder.
    [[nodiscard]] SharedSource find(const std::string& name);

    [[nodiscard]] SharedFile open(const SharedSource& source);

private:
    [[nodiscard]] std::string stand_in_for(const std::string& absolute, const std::string& beside);

    const Store& folder_;
    Checkpoint& checkpoint_;
    std::map<std::string, SharedSource> sources_;
    std::map<const ByteSource*, SharedFile> files_;
    std::map<std::string, std::string> absolute_names_;
};

}  // namespace shardwright::hdf5
