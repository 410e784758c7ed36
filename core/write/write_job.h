#pragma once

#include <filesystem>
#include <optional>

#include "core/engine/engine.h"
#include "core/storage/local/staged_target.h"
#include "core/write/planned_write.h"

namespace shardwright {

/// Throws if writing `target` could change one of the files of `source`, or would add to its folder.
void refuse_overlap(const Checkpoint& source, const std::filesystem::path& target);

/// Who can read all the files of `source`, and `other_inputs`.
[[nodiscard]] Readers readers_of(const Checkpoint& source, std::span<const std::string> other_inputs,
                                 const std::filesystem::path& target);

/// The writing of one checkpoint to one target: planned and checked when it is made, and carried out by `run`.
class WriteJob : public PlannedWrite {
public:
    /// Has other processes, each with a WriteJob like this one, call `write_share`. Returns what they returned.
    using Delegate = std::function<std::vector<std::string>(const std::filesystem::path& staged)>;

    /// Touches nothing on disk. Throws as a PlannedWrite does, and if the source is damaged, or the target overlaps it,
    /// exists without `force`, or is something that `guard` keeps.
    WriteJob(Checkpoint source, const Format& format, const std::filesystem::path& target,
             const ConversionOptions& options, ReplaceGuard guard);

    /// What a run would remove, if there is a checkpoint at the target now.
    [[nodiscard]] std::optional<TreeSize> replaced() const;
    /// Now, with what a killed run at the target has left. Too little is an error only in `run`.
    [[nodiscard]] std::int64_t free_space() const { return free_space_at(target()); }

    /// Writes the target, whole or not at all. Returns notices about what only the data could show. `once_written` may
    /// still throw to keep the target from appearing. With a `delegate`, this process writes all but the tensors.
    [[nodiscard]] Diagnostics run(const Engine& engine, const std::function<void()>& once_written = {},
                                  const Delegate& delegate = {}) const;

    /// Writes and syncs one rank's share of the tensors into the files at `staged`, and returns its receipt.
    [[nodiscard]] std::string write_share(const Engine& engine, const std::filesystem::path& staged, int rank,
                                          int ranks) const;

private:
    ReplaceGuard guard_;
};

}  // namespace shardwright
