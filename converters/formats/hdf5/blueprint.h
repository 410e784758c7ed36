#pragma once

#include <functional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "converters/formats/hdf5/file_image.h"
#include "core/checkpoint/value.h"
#include "core/tensor/box.h"
#include "core/tensor/dtype.h"

/// An HDF5 file to be made, as plain data.
namespace shardwright::hdf5 {

using Attributes = std::vector<std::pair<std::string, std::variant<std::string, std::int64_t, Dims>>>;

/// All of a dataset in another file, as a box of a virtual one.
struct SourceBlueprint {
    std::string file;
    std::string dataset;
    Box box;
};

struct DatasetBlueprint {
    std::string link;
    Attributes attributes;
    /// If set, the dataset holds this, which must have a `value_type_of`. The members below then mean nothing.
    Value value = {};
    DType dtype = DType::uint8;
    Dims shape = {};
    /// With none, the dataset is contiguous, and its elements are left as a hole.
    std::vector<SourceBlueprint> sources = {};
};

/// The datasets are asked for one at a time, so that the mappings of a large index are never all in memory.
struct FileBlueprint {
    Attributes attributes;
    std::size_t datasets = 0;
    std::function<DatasetBlueprint(std::size_t number)> dataset;
};

struct BuiltFile {
    FileImage image;
    /// For each dataset, where the hole for its elements starts; 0 if it has none.
    std::vector<std::int64_t> offsets;
};

/// Touches no disk, and gives the same bytes each time. Throws in a build without libhdf5.
[[nodiscard]] BuiltFile build_file(const FileBlueprint& blueprint);

}  // namespace shardwright::hdf5
