#pragma once

#include <filesystem>

#include "core/analysis/check.h"
#include "core/base/error.h"
#include "core/checkpoint/checkpoint.h"

namespace shardwright::worker {

/// Traces what went wrong in a load to the files of the save.
class SavedFiles {
public:
    /// `top_key` stands before the model's names in the files. It is no error if they cannot be opened.
    SavedFiles(const std::filesystem::path& path, std::string_view top_key);
    /// The same for the source, which the ranks load first.
    explicit SavedFiles(Checkpoint source) : saved_(std::move(source)) {}

    /// Adds the file that holds the finding's element, or that is among the labels `files`, and the rank that wrote it.
    void locate(Finding& finding, std::span<const std::string> files = {}) const;
    [[nodiscard]] Finding finding_of(const Error& error) const;
    /// All the damage that the index shows, tensor by tensor, or else just the load's `error`.
    [[nodiscard]] std::vector<Finding> explain(const Error& error) const;

private:
    std::string prefix_;
    Checkpoint saved_;
};

/// Asks this machine to forget its cached copy of a file or a folder's files, so that a load reads the file system.
void drop_from_cache(const std::filesystem::path& path);

}  // namespace shardwright::worker
