#pragma once

#include <filesystem>
#include <optional>

#include "core/checkpoint/format.h"
#include "core/engine/engine.h"
#include "core/engine/writer.h"

namespace shardwright {

struct ConversionOptions {
    /// Without one, a format with shards keeps the source's.
    std::optional<Layout> layout = std::nullopt;
    std::optional<std::int64_t> max_file_size = std::nullopt;
    /// Replace an existing target, once the new one is complete.
    bool force = false;
    /// Read the new files back from the disk and compare them with the source before they take the target's name.
    bool verify = false;
    /// Without a layout: take the mesh of this checkpoint, or else its boxes.
    std::shared_ptr<const Checkpoint> like = nullptr;
    /// The codes of the harms that do not stop it.
    std::vector<std::string> allow = {};
    /// Off where the target's space has been taken already, as for a rank that writes a share.
    bool checks_space = true;
};

/// Throws if writing `target` could change one of the files of `source`, or would add to its folder.
void refuse_overlap(const Checkpoint& source, const std::filesystem::path& target);

/// The writing of one checkpoint to one target: planned and checked when it is made, and carried out by `run`.
class WriteJob {
public:
    /// Has other processes, each with a WriteJob like this one, call `write_share`. Returns what they returned.
    using Delegate = std::function<std::vector<std::string>(const std::filesystem::path& staged)>;

    /// Touches nothing on disk. Throws if the source is damaged, the format cannot hold one of its tensors, or the
    /// target overlaps the source, exists without `force` or lacks the space.
    WriteJob(Checkpoint source, const Format& format, std::filesystem::path target, ConversionOptions options = {});
    WriteJob(const WriteJob&) = delete;
    WriteJob& operator=(const WriteJob&) = delete;

    [[nodiscard]] const Checkpoint& source() const { return source_; }
    [[nodiscard]] const Format& format() const { return format_; }
    /// With the side files, and with all omissions and notices: the source's, the layout's and the format's.
    [[nodiscard]] const Plan& plan() const { return plan_; }
    /// The tensors that a model-parallel axis leaves whole because no rule covers them.
    [[nodiscard]] const std::vector<std::string>& uncovered() const { return uncovered_; }
    [[nodiscard]] std::int64_t free_space() const { return free_space_; }

    /// Writes the target, whole or not at all. Returns notices about what only the data could show. `once_written` may
    /// still throw to keep the target from appearing. With a `delegate`, this process writes all but the tensors.
    [[nodiscard]] Diagnostics run(const Engine& engine, const std::function<void()>& once_written = {},
                                  const Delegate& delegate = {}) const;

    /// Writes and syncs one rank's share of the tensors into the files at `staged`, and returns its receipt.
    [[nodiscard]] std::string write_share(const Engine& engine, const std::filesystem::path& staged, int rank,
                                          int ranks) const;

private:
    void settle_layout();
    [[nodiscard]] Placement placement() const;
    void plan_writing();
    void plan_side_files();
    [[nodiscard]] Receipts write_to(const std::filesystem::path& path, const Engine& engine,
                                    const Delegate& delegate) const;

    Checkpoint source_;
    const Format& format_;
    std::filesystem::path target_;
    ConversionOptions options_;
    std::unique_ptr<Writer> writer_;
    Plan plan_;
    std::vector<SharedSource> side_files_;  ///< The last files of the plan.
    std::vector<std::string> uncovered_;
    std::int64_t free_space_ = 0;
};

}  // namespace shardwright
