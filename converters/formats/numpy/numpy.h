#pragma once

#include <array>

#include "core/checkpoint/format.h"

/// What numpy.save and numpy.savez write. They are only read.
namespace shardwright::numpy {

inline constexpr auto file_suffixes = std::to_array<std::string_view>({".npz", ".npy"});

/// A folder counts only if a file in it is named as a model's is, since data sets are kept in such files too.
[[nodiscard]] bool detect(const Location& location);
[[nodiscard]] Checkpoint open(const Location& location);

}  // namespace shardwright::numpy
