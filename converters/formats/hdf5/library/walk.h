#pragma once

#include "converters/formats/hdf5/contents.h"
#include "converters/formats/hdf5/library/dataset.h"

namespace shardwright::hdf5 {

/// Something under a name that cannot be read.
struct Fault {
    std::string cause;
    std::string name;
    std::string file;  ///< The label of the one that should hold it.
};

/// Follows the links of files from their roots. Values, metadata and omissions go straight into the contents.
class Walk {
public:
    Walk(FileContents& contents, FileFinder& finder) : contents_(contents), finder_(finder) {}

    /// Throws if the root cannot be listed.
    void add_file(const SharedFile& file);

    /// Each once, however many names it has.
    std::vector<Dataset> datasets;
    /// The names, each with its place in `datasets`.
    std::vector<std::pair<Entry, std::size_t>> tensors;
    std::vector<Fault> faults;

private:
    using Identity = std::pair<const File*, haddr_t>;

    void read_root_attributes(hid_t root);
    void visit(const SharedFile& file, const std::string& path);
    void visit_members(const SharedFile& file, const std::string& path, hid_t group);
    void visit_dataset(const SharedFile& file, const std::string& path, hid_t id, const Identity& identity);
    void omit_attributes(hid_t object, bool is_dtype_used);
    /// The place in `datasets` of the tensor that the index says `id` is tied to.
    [[nodiscard]] std::optional<std::size_t> twin_of(hid_t id, const Dataset& own) const;
    [[nodiscard]] Entry next_entry(hid_t id);

    FileContents& contents_;
    FileFinder& finder_;
    KeyPath keys_;
    std::vector<Identity> ancestors_;
    /// For a dataset of numbers, its place in `datasets`.
    std::map<Identity, std::optional<std::size_t>> seen_;
    /// The same by path, in a file of ours.
    std::map<std::string, std::size_t> by_path_;
    std::size_t repeats_ = 0;
    std::size_t entries_ = 0;
};

}  // namespace shardwright::hdf5
