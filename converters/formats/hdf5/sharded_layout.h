#pragma once

#include <string>
#include <string_view>

#include "core/checkpoint/entry.h"

/// What the reader and the writer of the sharded layout agree on. docs/hdf5.md defines it. Files of every version must
/// open in every later release, so no name or spelling here may change.
namespace shardwright::hdf5 {

inline constexpr std::int64_t layout_version = 1;
inline constexpr const char* index_name = "index.h5";

namespace attribute {

inline constexpr const char* version = "shardwright_layout";
inline constexpr const char* world_size = "world_size";

inline constexpr const char* dtype = "dtype";
inline constexpr const char* global_shape = "global_shape";
inline constexpr const char* global_offset = "global_offset";

inline constexpr const char* name = "name";
inline constexpr const char* keys = "keys";
inline constexpr const char* tied_to = "tied_to";
inline constexpr const char* value_type = "value_type";

}  // namespace attribute

/// "rank-00003.h5"
[[nodiscard]] std::string rank_file_name(int rank);

/// The R of "rank-0000R.h5", or `unknown_rank`.
[[nodiscard]] int rank_in(std::string_view name);

/// The attribute `keys`: `["state", {"int": 0}, "betas", {"tuple": 1}]`.
[[nodiscard]] std::string keys_text(const KeyPath& path);
[[nodiscard]] KeyPath parse_keys(std::string_view text);

/// The attribute `value_type`, or "" if `value` is not stored as one dataset.
[[nodiscard]] std::string_view value_type_of(ValueRef value);

/// The value that `stored`, the content of a dataset, stands for. An array of bytes must be given as bytes.
[[nodiscard]] Value value_from(std::string_view value_type, ValueRef stored);

}  // namespace shardwright::hdf5
