#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/checkpoint/entry.h"

namespace shardwright::dcp {

inline constexpr const char* metadata_name = ".metadata";
/// Two fields of the index that torch keeps but does not read. In its planner_data an integer is a list's index, so a
/// dict's integer keys are text there: the first gives, for a name, the depths of those keys. The second gives the keys
/// of each empty dict.
inline constexpr const char* integer_keys_field = "shardwright_integer_keys";
inline constexpr const char* empty_dicts_field = "shardwright_empty_dicts";

/// The bytes of one chunk or value.
struct Place {
    std::size_t file = 0;  ///< In `Metadata::files`.
    std::int64_t offset = 0;
    std::int64_t length = 0;
    bool is_zstd = false;
};

struct Chunk {
    Box box;  ///< Has no axes for a value.
    Place place;
};

struct MetadataEntry {
    std::string name;
    KeyPath path;
    std::optional<DType> dtype;  ///< Nothing for a value.
    Dims shape;
    /// A value has one. Chunks that have no place are left out.
    std::vector<Chunk> chunks;
    /// If not empty, why the entry cannot be read.
    std::string fault = {};
    /// Then it has no chunk.
    bool is_empty_dict = false;
};

/// What a .metadata file says.
struct Metadata {
    std::vector<std::string> files;
    std::vector<MetadataEntry> entries;
};

/// Classes are matched by their attributes, since their names vary between releases and trainers.
[[nodiscard]] Metadata read_metadata(const ByteSource& file, const std::function<void(ValueRef root)>& inspect);

/// Passes to `take`, part by part, a pickle that every torch from 2.0 on loads, under any Python. `chunks_of` gives the
/// chunks of the entry with a number, in place of its own. So neither they nor the pickle are ever held whole.
void pickle_metadata(const std::vector<std::string>& files, const std::vector<const MetadataEntry*>& entries,
                     const std::function<std::vector<Chunk>(std::size_t)>& chunks_of,
                     const std::function<void(std::string_view)>& take);

}  // namespace shardwright::dcp
