#pragma once

#include <optional>

#include "converters/formats/hdf5/library/file.h"
#include "converters/formats/hdf5/library/types.h"
#include "converters/formats/hdf5/mapping.h"

namespace shardwright::hdf5 {

/// A dataset of numbers as plain data, which can be read with no Lock.
struct Dataset {
    SharedFile file;
    std::string path;
    ElementType type = {};
    Dims shape = {};

    /// In C order. The source is the file itself if they are contiguous, and null if the dataset is virtual or faulty.
    ByteRange elements = {};
    /// Set if the dataset is virtual.
    std::optional<std::vector<Mapping>> mappings = {};
    bool has_unwritten_parts = false;
    /// Why the elements cannot be read, or "".
    std::string fault = {};
};

/// Describes the open dataset `id`. Throws if not even its dtype and shape can be told.
[[nodiscard]] Dataset describe_dataset(const SharedFile& file, const std::string& path, hid_t id);

/// The value of a dataset that is no tensor: one of strings, or one with no dataspace. Otherwise absent.
[[nodiscard]] Value plain_value_of(hid_t id);

/// What a dataset holds that our layout marks as a value.
[[nodiscard]] Value stored_value_of(hid_t id);

}  // namespace shardwright::hdf5
