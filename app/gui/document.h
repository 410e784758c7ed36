#pragma once

#include <QString>
#include <filesystem>
#include <memory>

#include "core/base/progress.h"
#include "core/checkpoint/name_tree.h"

namespace shardwright::gui {

/// A checkpoint that is open in the window. It never changes, so pages and jobs share it freely.
struct Document {
    /// Its folder, or its only file.
    std::filesystem::path home;
    /// What was opened. It differs from `home` where a folder holds more than one checkpoint.
    std::filesystem::path path;
    Listing listing;
    NameNode tree;  ///< Points into `listing`.
    Totals totals;
    std::string summary;

    [[nodiscard]] const Checkpoint& checkpoint() const { return listing.checkpoint; }
    [[nodiscard]] QString title() const;
};

using SharedDocument = std::shared_ptr<const Document>;

/// Reads the index and the values, which may take a while: call it in a job.
[[nodiscard]] SharedDocument open_document(const std::filesystem::path& path, Progress& progress);

[[nodiscard]] std::filesystem::path to_path(const QString& text);
[[nodiscard]] QString from_path(const std::filesystem::path& path);

}  // namespace shardwright::gui
