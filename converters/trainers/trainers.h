#pragma once

#include <span>

#include "converters/trainers/run.h"

namespace shardwright::runs {

/// A file that a trainer needs, in a step that has something else. Both are patterns for `Folder::has_like`.
struct Need {
    const char* given;
    const char* needed;
    const char* usual_name;
};

/// One row of the table of trainers.
struct Trainer {
    std::string_view name;
    /// Adds the steps in `run.folder`, in any order. False if they are not named in this trainer's way. Null if it
    /// names them as another row does.
    bool (*find_steps)(Run& run);
    /// Whether what is in a step's `folder` shows that this trainer saved it. Null if only its name can.
    bool (*is_own_step)(const Step& step, const Folder& folder);
    /// Its sign that a save did not finish, or "". It reads no index. The folder is absent if the step is one file.
    std::string (*unfinished_sign)(const Step& step, const Folder& folder);
    /// The pattern of what holds its state in a step, beyond the names that all trainers use.
    const char* state = "";
    /// The pattern of what else it reads again, so that a step may not lack it if the one before has it.
    const char* also_read = "";
    std::span<const Need> needs = {};
    /// The pattern of the formats that it loads a model from at the top of a step. Empty if any may be its own.
    const char* model_formats = "";
};

/// Those that go by the most telling names come first. The last is the general rule.
[[nodiscard]] std::span<const Trainer> trainers();

/// The row called `name`, which must be there.
[[nodiscard]] const Trainer& trainer_named(std::string_view name);

/// The trainer that the content of `step` shows, or null.
[[nodiscard]] const Trainer* evident_trainer(const Step& step, const Folder& folder);

/// That one, or else the run's, or else the general rule.
[[nodiscard]] const Trainer& trainer_of(const Step& step, const Folder& folder);

/// The sign of `trainer_of` the step, or NeMo's marker beside it.
[[nodiscard]] std::string unfinished_sign(const Step& step, const Folder& folder);

/// One of the table's patterns, compiled once.
[[nodiscard]] const re2::RE2& compiled(const char* pattern);

/// Whether `entry`, in a step of `trainer`, holds training state by its name. A folder's ends with "/".
[[nodiscard]] bool is_state_name(const std::string& entry, const Trainer& trainer);

}  // namespace shardwright::runs
