#pragma once

#include <array>

#include "core/checkpoint/format.h"

/// One file, a set with an index, or the slices that DCP's HuggingFaceStorageWriter leaves.
namespace shardwright::safetensors {

inline constexpr auto file_suffixes = std::to_array<std::string_view>({".safetensors"});

[[nodiscard]] bool detect(const Location& location);
[[nodiscard]] Checkpoint open(const Location& location);

/// A target that ends in ".safetensors" is one file. Any other is a model folder, split at 5 GB by default.
[[nodiscard]] std::unique_ptr<Writer> make_writer(const Checkpoint& checkpoint, const WriteOptions& options);

}  // namespace shardwright::safetensors
