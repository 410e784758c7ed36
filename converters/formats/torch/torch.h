#pragma once

#include <array>

#include "core/checkpoint/format.h"

/// What torch.save writes: one file, a Hugging Face set with an index, or one file for each rank.
namespace shardwright::torch {

inline constexpr auto file_suffixes = std::to_array<std::string_view>({".pt", ".pth", ".bin", ".ckpt"});

/// One torch.save file on its own, for formats that are made of such files.
[[nodiscard]] Checkpoint open_one_file(const SharedSource& file);

/// The position after those of all its entries.
[[nodiscard]] std::size_t next_position(const Checkpoint& checkpoint);

/// Adds the entries of the torch.save `file` to `checkpoint`, named below `prefix`. Throws if it is damaged.
void add_state_file(Checkpoint& checkpoint, const SharedSource& file, const std::string& prefix);

[[nodiscard]] bool detect(const Location& location);
[[nodiscard]] Checkpoint open(const Location& location);

/// A target with one of the `file_suffixes` is one file. So is any other, unless its path ends in a slash or is a
/// folder already, a file size is given, or the source is a folder of such files: then it is a model folder.
[[nodiscard]] std::unique_ptr<Writer> make_writer(const Checkpoint& checkpoint, const WriteOptions& options);

}  // namespace shardwright::torch
