#pragma once

#include <chrono>

#include "core/training/checkpointer.h"
#include "core/training/retention.h"

namespace shardwright::training {

namespace detail {
class StepFolder;
}

/// An interval that saves the steps that are multiples of `count`.
struct Steps {
    std::int64_t count;
};

/// The defaults are Tunix's, but for the format.
struct ManagerOptions {
    /// As in SaveOptions, where none means DCP. With "tunix", Tunix restores the steps.
    std::string format = {};
    /// A time is counted from the last save or restore. With it, the first step under a new root is saved.
    std::variant<std::chrono::duration<double>, Steps> interval = std::chrono::seconds(180);
    /// Steps are deleted only after a newer one is committed, and only if they are named as this manager names them
    /// and hold nothing else.
    Retention keep = {};
    bool async = true;
    CheckpointerOptions checkpointer = {};
};

struct StepOptions {
    /// Plain values, which `maybe_restore` gives back. The names of the two items cannot be keys.
    State metadata = {};
    /// For `Retention::best`.
    std::map<std::string, double> metrics = {};
    /// Save whatever the interval says.
    bool force = false;
};

struct RestoreOptions {
    /// Without one, the latest. It is an error if this one is not there.
    std::optional<std::int64_t> step = std::nullopt;
    LoadOptions load = {};
};

struct Restored {
    /// False if there was no step. The state is then untouched, and `step` is 0.
    bool found = false;
    std::int64_t step = 0;
    State metadata = {};
    LoadReport report = {};
};

/// Numbered steps under a root, each with the items "model_params" and "optimizer_state". Programs use it as
/// `CheckpointManager`, of converters/training.h. Every call is collective, as a Checkpointer's are.
class BasicCheckpointManager {
public:
    /// With an empty `root` it saves nothing and restores nothing. The root is created by the first save.
    BasicCheckpointManager(const Backend& backend, std::filesystem::path root, Communicator& ranks,
                           ManagerOptions options);

    /// Call it after every step: it finalises earlier saves, and begins one if it is due. True if it did.
    /// The latest step is not saved again, and an earlier one is an error, since it would never be resumed from.
    bool save(std::int64_t step, const State& model_params, const State& optimizer_state = {},
              const StepOptions& options = {});

    /// Returns when all steps that were begun are committed, and those that they displace are deleted.
    void wait() { checkpointer_.wait(); }
    void close() { checkpointer_.close(); }

    /// The committed steps, in ascending order.
    [[nodiscard]] std::vector<std::int64_t> steps();
    [[nodiscard]] std::optional<std::int64_t> latest_step();

    /// Fills what the states ask for, whatever layout and format the step was saved in, and leaves the rest of it.
    Restored maybe_restore(State& model_params, State& optimizer_state, const RestoreOptions& options = {});
    Restored maybe_restore(State& model_params, const RestoreOptions& options = {});

private:
    [[nodiscard]] bool is_due(std::int64_t step);

    Communicator& ranks_;
    ManagerOptions options_;
    /// Null without a root.
    std::shared_ptr<detail::StepFolder> folder_;
    BasicCheckpointer checkpointer_;
    /// The newest step on disk or under way, once the root has been looked at.
    std::optional<std::int64_t> newest_;
    bool has_looked_ = false;
    std::chrono::steady_clock::time_point last_time_ = std::chrono::steady_clock::now();
};

}  // namespace shardwright::training
