#pragma once

#include <string_view>

#include "converters/trainers/step.h"
#include "core/base/diagnostic.h"

namespace shardwright::runs {

struct Run {
    /// The folder that holds the steps, which may lie below the one that was named.
    Folder folder;
    /// The one whose names the steps have.
    const Trainer* trainer = nullptr;
    /// Oldest first.
    std::vector<Step> steps = {};
    /// The steps of earlier launches, where each launch has a version folder. They are never chosen unasked.
    std::vector<Step> earlier_steps = {};
    /// The file that names the latest step, if there is one.
    std::string tracker = {};
    /// "tracker-unusable" if the tracker names no step that is there, "several-versions" and "order-guessed".
    Diagnostics warnings = {};

    /// Adds the entry `name` of the folder as a step.
    Step& add(const std::string& name, std::optional<std::int64_t> number = std::nullopt);
};

/// The run whose steps are in `folder` itself, if there is one. It goes by names and a few small files.
[[nodiscard]] std::optional<Run> run_in(const Folder& folder);

/// As `run_in`, or else the run in the `checkpoints` folder of `folder`, or of its newest version folder.
/// Throws if there are several runs that are not versions of one.
[[nodiscard]] std::optional<Run> find_run(const Folder& folder);

/// The steps that may stand for the run, the best first: the one that its trainer calls the latest, then the newest.
[[nodiscard]] std::vector<const Step*> latest_first(const Run& run);

/// The step with `number`; of several, the newest that is finished. Throws if there is none.
[[nodiscard]] const Step& step_numbered(const Run& run, std::int64_t number);

/// What puts `newer` after `older` in `run`: "step", "consumed samples", "epoch", "modification time" or "name".
[[nodiscard]] std::string_view deciding_key(const Run& run, const Step& older, const Step& newer);

}  // namespace shardwright::runs
