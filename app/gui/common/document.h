#pragma once

#include <QString>
#include <filesystem>
#include <memory>
#include <span>

#include "app/gui/common/file_stamp.h"
#include "app/gui/common/target_proposal.h"
#include "converters/api/adapter_origin.h"
#include "converters/api/input.h"
#include "converters/api/resumable_form.h"
#include "views/colors.h"
#include "views/outline.h"

namespace shardwright::gui {

/// Where a checkpoint is, as the command line would be told.
struct Place {
    std::filesystem::path path;
    std::optional<std::int64_t> step = std::nullopt;  ///< If set, `path` is the run.
    std::filesystem::path run = {};                   ///< Empty unless it is a step of a run that is open.

    [[nodiscard]] api::InputRequest input() const { return {path, {}, {}, step}; }
    /// Its run if it has one, and otherwise its own path.
    [[nodiscard]] const std::filesystem::path& opened() const { return run.empty() ? path : run; }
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
    std::filesystem::path path = {};  ///< Of a step: its own folder or file.
    QString label = {};               ///< Of a step: the shortest name that tells it from the others.

    bool operator==(const NotedPlace&) const = default;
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
    FileStamp stamp;  ///< Of its files, when it was opened.
    Listing listing;
    Model description;  ///< The checkpoint is in `listing`.
    /// Only if `listing` has the entries of an optimizer's file, which a conversion copies.
    std::optional<Checkpoint> without_optimizer;
    views::OutlineRow names;  ///< Points into `listing`.
    /// The first of those with the most shards, whose map shows how the checkpoint is cut.
    std::string most_cut_tensor;
    Totals totals;
    std::string summary;
    /// A guess from its names, good only for filling in a form.
    bool looks_like_adapter = false;
    api::AdapterOrigin origin;  ///< Only if it looks like an adapter.
    api::ResumableForm resumable;
    TargetProposal proposal;  ///< Of a step, its stem has the step.

    [[nodiscard]] const Checkpoint& checkpoint() const { return listing.checkpoint; }
    /// As a conversion or a translation opens it.
    [[nodiscard]] const Checkpoint& source() const { return without_optimizer ? *without_optimizer : checkpoint(); }
};

using SharedDocument = std::shared_ptr<const Document>;

/// Whether one of `places` is, or is a step of, what was opened at `opened`.
[[nodiscard]] bool is_open(std::span<const Place> places, const std::filesystem::path& opened);

/// `place` with an absolute, tidy path, however that was typed. It may look at the disk: call it in a job.
[[nodiscard]] Place plain_place(const Place& place);

/// Reads the index and the values, which may take a while: call it in a job. If the latest step of a run does not open,
/// it opens an earlier one, with a notice. `step` is the folder or file of a step that is listed already.
[[nodiscard]] SharedDocument open_document(const Place& place, Progress& progress, std::filesystem::path step = {});

/// The steps that the run has now, oldest first. Call it in a job.
[[nodiscard]] std::vector<NotedPlace> steps_in(const std::filesystem::path& run, Progress& progress);

/// "org/name" for a model in the Hugging Face cache, and otherwise the last part of `path`.
[[nodiscard]] QString short_name_of(const std::filesystem::path& path);

}  // namespace shardwright::gui
