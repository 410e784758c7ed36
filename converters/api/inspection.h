#pragma once

#include <set>
#include <string>
#include <vector>

#include "converters/api/input.h"
#include "converters/trainers/opening.h"
#include "core/checkpoint/checkpoint.h"
#include "core/engine/engine.h"

namespace shardwright::api {

/// The step that `input` names, before any of its options.
[[nodiscard]] runs::OpenedStep step_named(const InputRequest& input);

/// What there is to look at in `step`. That includes an optimizer beside its model file, unless `input` makes another
/// model of the weights.
[[nodiscard]] Checkpoint entries_of(runs::OpenedStep step, const InputRequest& input);

/// The harms among `notices` that count against the source itself: those of a kind that it had when it was `opened`,
/// unless they are `allowed`. A transform's harm concerns only a target.
[[nodiscard]] Diagnostics harms_of_source(std::span<const Diagnostic> notices, std::span<const Diagnostic> opened,
                                          std::span<const std::string> allowed);

/// An Engine for looking at checkpoints that may be damaged, and the warnings that come of it.
class Inspection {
public:
    Inspection(EngineOptions options, Progress& progress) : engine_(tolerant(std::move(options)), progress) {}
    Inspection(const Inspection&) = delete;
    Inspection& operator=(const Inspection&) = delete;

    /// It takes a wrong checksum for a warning.
    [[nodiscard]] const Engine& engine() const { return engine_; }

    void note_damage(const Checkpoint& checkpoint);
    /// Unless `why` is empty, or the damage that was noted names `name` already.
    void note_unreadable(const std::string& name, const std::string& why);

    /// For when its tensors have been read: holds the files that they lie in to the checksums of whole files.
    void note_wrong_checksums(const Checkpoint& checkpoint);

    /// Each once.
    [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }
    [[nodiscard]] bool has_warned(const std::string& message) const { return known_warnings_.contains(message); }

private:
    [[nodiscard]] EngineOptions tolerant(EngineOptions options);
    void warn(const std::string& message);

    Engine engine_;
    std::vector<std::string> warnings_;
    std::set<std::string> known_warnings_;
    std::set<std::string> damaged_names_;
};

}  // namespace shardwright::api
