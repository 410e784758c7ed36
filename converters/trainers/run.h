#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/diagnostic.h"

/// Run folders: the steps that a trainer has saved, and which of them to go on from. Nothing here changes a file.
namespace shardwright::runs {

struct Convention;

/// What a step's name says it is for. Of one step's copies, the one with the later role counts as the newer.
enum class StepKind : std::uint8_t { averaged, ordinary, last, end };

struct Step {
    /// A folder or a file. If there are `rank_files`, it is their name without the rank folder, and does not exist.
    std::filesystem::path path;
    const Convention* convention = nullptr;
    StepKind role = StepKind::ordinary;

    std::optional<std::int64_t> number = std::nullopt;
    std::optional<double> consumed_samples = std::nullopt;
    std::optional<std::int64_t> epoch = std::nullopt;
    /// When `path` was last modified.
    std::chrono::system_clock::time_point time = {};

    /// NeMo 1: the step's file in each rank folder, whether it is there or not.
    std::vector<std::filesystem::path> rank_files = {};
    /// Whether the run's tracker file names it.
    bool is_tracked = false;
    /// Set if it is ahead of the tracker, so that it is either unfinished or was rolled back.
    std::string doubt = {};

    [[nodiscard]] std::string name() const { return path.filename().string(); }
};

struct Run {
    /// The folder that holds the steps, which may lie below the one that was named.
    std::filesystem::path folder;
    const Convention* convention = nullptr;
    /// Oldest first.
    std::vector<Step> steps = {};
    /// The steps of earlier launches, where each launch has a version folder. They are never chosen unasked.
    std::vector<Step> earlier_steps = {};
    /// The file that names the latest step, if there is one.
    std::string tracker = {};
    /// "tracker-unusable" if the tracker names no step that is there, and "several-versions".
    Diagnostics warnings = {};
};

/// What holds a step's tensors, and what else a trainer needs of it.
struct Contents {
    std::filesystem::path weights;
    /// Further checkpoints in the step, such as an optimizer's.
    std::vector<std::filesystem::path> companions = {};
    /// Set if a part is plainly missing.
    std::string lack = {};
};

/// How one trainer arranges its run.
struct Convention {
    std::string_view name;
    /// Adds the steps in `run.folder`, in any order. False if the folder does not follow the convention.
    bool (*find_steps)(Run& run);
    /// The trainer's sign that a save did not finish, or "". It reads no index.
    std::string (*unfinished_sign)(const Step& step);
    Contents (*contents)(const Step& step);
};

/// The run whose steps are in `folder` itself, if there is one. It goes by names and a few small files.
[[nodiscard]] std::optional<Run> run_in(const std::filesystem::path& folder);

/// As `run_in`, or else the run in the `checkpoints` folder of `folder`, or of its newest version folder.
/// Throws if there are several runs that are not versions of one.
[[nodiscard]] std::optional<Run> find_run(const std::filesystem::path& folder);

/// Why the trainer would not count `step` as finished, or "".
[[nodiscard]] std::string why_unfinished(const Step& step);

/// The steps that may stand for the run, the best first: the one that its trainer calls the latest, then the newest.
[[nodiscard]] std::vector<const Step*> latest_first(const Run& run);

/// The step with `number`; of several, the newest that is finished. Throws if there is none.
[[nodiscard]] const Step& step_numbered(const Run& run, std::int64_t number);

/// What puts `newer` after `older` in `run`: "step", "consumed samples", "epoch", "modification time" or "name".
[[nodiscard]] std::string_view deciding_key(const Run& run, const Step& older, const Step& newer);

/// The bytes in all of the step's files. It visits each, so it is the one costly question here.
[[nodiscard]] std::int64_t size_of(const Step& step);

}  // namespace shardwright::runs
