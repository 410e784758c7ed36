#pragma once

#include <filesystem>
#include <optional>

#include "core/checkpoint/format.h"
#include "core/engine/writer.h"

namespace shardwright {

struct Model;

struct ConversionOptions {
    /// Without one, a format with shards keeps the source's.
    std::optional<Layout> layout = std::nullopt;
    std::optional<std::int64_t> max_file_size = std::nullopt;
    /// Replace the checkpoint at the target, once the new one is complete.
    bool force = false;
    /// Read the new files back from the disk and compare them with the source before they take the target's name.
    bool verify = false;
    /// Without a layout: take the boxes of this checkpoint. A `Conversion` takes its mesh, if it records one.
    std::shared_ptr<const Checkpoint> like = nullptr;
    /// The codes of the harms that do not stop it.
    std::vector<std::string> allow = {};
    /// The paths of what went into the source without being among its files, such as an adapter's. They are protected
    /// as its own are, and the target is no more readable than they.
    std::vector<std::string> other_inputs = {};
    /// The mesh that the source's own boxes lie on. A `Conversion` fills this in.
    std::optional<Mesh> saved_on = std::nullopt;
    /// What the tensors mean, which only a format's `adapt` looks at. A `Conversion` fills this in.
    std::shared_ptr<const Model> described = nullptr;
};

/// A checkpoint as its target's format wants it, and where each byte goes. It knows nothing of what is on the disk, so
/// every rank can make the same one.
class PlannedWrite {
public:
    /// Throws if the format cannot hold one of the tensors. The harms in its plan are for the caller to refuse.
    PlannedWrite(Checkpoint source, const Format& format, std::filesystem::path target, ConversionOptions options);
    PlannedWrite(const PlannedWrite&) = delete;
    PlannedWrite& operator=(const PlannedWrite&) = delete;

    [[nodiscard]] const Checkpoint& source() const { return source_; }
    [[nodiscard]] const Format& format() const { return format_; }
    [[nodiscard]] const std::filesystem::path& target() const { return target_; }
    [[nodiscard]] const ConversionOptions& options() const { return options_; }
    /// With the side files, and with all omissions and notices: the source's, the layout's and the format's.
    [[nodiscard]] const Plan& plan() const { return plan_; }
    /// The tensors that a model-parallel axis leaves whole because no rule covers them.
    [[nodiscard]] const std::vector<std::string>& uncovered() const { return uncovered_; }

    /// For what the caller's own checks find in the plan.
    void add_notices(std::span<const Diagnostic> notices) { append(plan_.notices, notices); }

    /// Writes all that is not tensor data: the side files, headers, values and the index.
    void finish(const OutputFiles& files, const Receipts& receipts, Progress& progress) const;

private:
    void require_shards_for_layout() const;
    [[nodiscard]] Placement placement() const;
    void plan_writing();
    void plan_side_files();

    Checkpoint source_;
    const Format& format_;
    std::filesystem::path target_;
    ConversionOptions options_;
    std::unique_ptr<Writer> writer_;
    Plan plan_;
    std::vector<SharedSource> side_files_;  ///< The last files of the plan.
    std::vector<std::string> uncovered_;
};

}  // namespace shardwright
