#pragma once

#include <QString>
#include <filesystem>
#include <memory>

#include "app/operations/input.h"
#include "core/checkpoint/name_tree.h"
#include "views/colors.h"

namespace shardwright::gui {

/// Where a checkpoint is, as the command line would be told.
struct Place {
    std::filesystem::path path;
    std::optional<std::int64_t> step = std::nullopt;  ///< If set, `path` is the run.
    std::filesystem::path run = {};                   ///< Empty unless it is a step of a run that is open.

    [[nodiscard]] operations::InputRequest input() const { return {path, {}, {}, step}; }
    /// "llama", or "pretrain / step 6000".
    [[nodiscard]] QString title() const;
    /// The last part of the title.
    [[nodiscard]] QString name() const;
    bool operator==(const Place&) const = default;
};

/// A row of the sidebar.
struct NotedPlace {
    Place place;
    QString note;
    views::Tone tone = views::Tone::muted;
    QString remark = {};
};

/// A checkpoint that is open in the window. It never changes, so pages and jobs share it freely.
struct Document {
    /// Its folder, or its only file.
    std::filesystem::path home;
    /// What was opened. Of a run it names the step, so that it means the same when the run has gone on.
    Place place;
    /// If a run was opened: all of its steps, oldest first.
    std::vector<NotedPlace> steps;
    /// If a run was opened: the finished step before this one.
    std::optional<Place> previous_step;
    Listing listing;
    NameNode tree;  ///< Points into `listing`.
    Totals totals;
    std::string summary;
    /// A guess from its names, good only for filling in a form.
    bool looks_like_adapter = false;

    [[nodiscard]] const Checkpoint& checkpoint() const { return listing.checkpoint; }
};

using SharedDocument = std::shared_ptr<const Document>;

/// Reads the index and the values, which may take a while: call it in a job.
[[nodiscard]] SharedDocument open_document(const Place& place, Progress& progress);

[[nodiscard]] std::filesystem::path to_path(const QString& text);
[[nodiscard]] QString from_path(const std::filesystem::path& path);

}  // namespace shardwright::gui
