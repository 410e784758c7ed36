#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/checkpoint/checkpoint.h"
#include "core/storage/store.h"

namespace shardwright {

class Writer;
struct ConversionOptions;
struct WriteOptions;

/// What the user pointed at: a folder, or one file in it.
struct Location {
    std::shared_ptr<const Store> folder;
    std::string file;  ///< Empty for the folder itself.

    [[nodiscard]] static Location of(const std::filesystem::path& path);
    [[nodiscard]] std::string label() const { return folder->label(file); }
};

/// One row of the table of formats.
struct Format {
    std::string_view name;   ///< As in `--to`.
    std::string_view title;  ///< For people.
    /// Whether the format cuts tensors into shards, and so takes a layout.
    bool has_shards;
    /// What its files are called where one can be a whole checkpoint, the usual suffix first.
    std::span<const std::string_view> file_suffixes;

    /// Whether `location` is meant to be of this format. A damaged checkpoint counts, so that `open` can explain.
    /// Null for a target that is a way of using another format, whose `open` it shares.
    bool (*detect)(const Location& location);
    /// Reads the index only. Damage that leaves the index readable is recorded, not thrown.
    Checkpoint (*open)(const Location& location);
    /// Plans the writing of `checkpoint`, which must outlive the result. Null if the format is only read.
    std::unique_ptr<Writer> (*make_writer)(const Checkpoint& checkpoint, const WriteOptions& options);
    /// If set, makes of `checkpoint` what the format's own tools expect, before it is placed and planned. It may
    /// complete `options`, as with a default layout. What it leaves out or changes, it records in the result.
    Checkpoint (*adapt)(Checkpoint checkpoint, ConversionOptions& options) = nullptr;
};

/// Opens `location` with the first of `formats` that recognises it. Throws if none does.
[[nodiscard]] Checkpoint open_checkpoint(const Location& location, std::span<const Format> formats);

/// The format called `name`, which must have a writer.
[[nodiscard]] const Format& writable_format(std::string_view name, std::span<const Format> formats);

/// Throws, saying what it is, if `file` is what a failed download leaves: an empty file or a Git LFS pointer.
void reject_empty_or_lfs_pointer(const ByteSource& file);

}  // namespace shardwright
