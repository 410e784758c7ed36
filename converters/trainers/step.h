#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "converters/trainers/folder.h"

/// Runs and their steps: what trainers save, and which step to go on from. Nothing here changes a file.
namespace shardwright::runs {

struct Trainer;

/// What a step's name says it is for. Of one step's copies, the one with the later role counts as the newer.
enum class StepKind : std::uint8_t { averaged, ordinary, last, end };

/// What a trainer saved at one time, whatever its tree of folders. `open_step` finds its parts.
struct Step {
    /// The folder that holds it, if that can be listed.
    Folder around;
    /// Of a file or a folder. If there are `rank_files`, it is theirs, and nothing in `around` has it.
    std::string name;
    /// That of its run. Null if it was named by itself.
    const Trainer* trainer = nullptr;
    /// Its folder, if that was named by itself.
    Folder own = {};
    StepKind role = StepKind::ordinary;

    std::optional<std::int64_t> number = std::nullopt;
    std::optional<double> consumed_samples = std::nullopt;
    std::optional<std::int64_t> epoch = std::nullopt;
    /// When it was last modified.
    std::chrono::system_clock::time_point time = {};

    /// NeMo 1: the step's file in each rank folder of `around`, whether it is there or not.
    std::vector<std::string> rank_files = {};
    /// Where its parts lie side by side in `around`, as model_100.pt and optim_100.pt: the names of all.
    std::vector<std::string> members = {};
    /// Whether the run's tracker names it.
    bool is_tracked = false;
    /// Set if it is ahead of the tracker, and so unfinished or rolled back; or if it lacks one of its `members`.
    std::string doubt = {};

    [[nodiscard]] std::string label() const { return own ? own.label() : around.label(name); }
    /// Lists it. Absent if it is one file.
    [[nodiscard]] Folder folder() const;
};

/// `folder` as a step, whether or not there is a run around it.
[[nodiscard]] Step step_of(const Folder& folder);

/// Why the trainer would not count `step` as finished, or "".
[[nodiscard]] std::string why_unfinished(const Step& step);

/// The bytes in all of the step's files. It visits each, so it is the one costly question here.
[[nodiscard]] std::int64_t size_of(const Step& step);

}  // namespace shardwright::runs
