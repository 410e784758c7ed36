#pragma once

#include <functional>
#include <map>

#include "converters/trainers/metrics.h"
#include "converters/trainers/run.h"
#include "core/analysis/departures.h"
#include "core/engine/engine.h"

namespace shardwright::api {

/// The steps of `run` that `is_finished` takes, with one copy of each number and no averages. Oldest first.
[[nodiscard]] std::vector<const runs::Step*> steps_to_follow(const runs::Run& run,
                                                             const std::function<bool(const runs::Step&)>& is_finished);

struct FollowedStep {
    std::filesystem::path path;
    runs::Metrics metrics = {};
    /// Of its weights. Nothing until its index has been opened.
    std::optional<std::int64_t> unread_bytes = std::nullopt;
};

/// What is known of a run at one time. It never changes, so threads share it.
struct RunState {
    /// The finished steps, oldest first. Both have one element for each.
    std::vector<RunStep> steps = {};
    std::vector<FollowedStep> details = {};
    std::shared_ptr<const std::vector<RunRow>> rows = {};
    RunCourse course = {};
    /// The steps after those that are not finished, by their numbers or else their names.
    std::vector<std::string> being_saved = {};

    [[nodiscard]] std::size_t unread_steps() const;
    [[nodiscard]] std::int64_t unread_bytes() const;
};

using SharedRunState = std::shared_ptr<const RunState>;

/// Follows the weights of a run that may still be growing, and reads no more than it is asked to. What it reads stays
/// in the cache. It is for one thread at a time, and may be used again after a call was cancelled.
class RunFollower {
public:
    enum class Reading : std::uint8_t {
        known,    ///< No tensor, and only the indexes of the steps that have a verdict in the cache.
        nothing,  ///< No tensor, and every index.
        newest,   ///< The steps after the last that has been read, or else the last two.
        search,   ///< As `next_to_search` says.
        all,
    };

    struct Listener {
        /// Before a step's files are looked at.
        std::function<void(const std::filesystem::path& step)> on_opening = {};
        /// Now and then, as more is known.
        std::function<void(SharedRunState)> on_state = {};
    };

    explicit RunFollower(std::filesystem::path run) : run_(std::move(run)) {}

    /// Lists the run anew, takes what the cache knows of new steps, and reads. A step that does not open is damaged.
    SharedRunState follow(Reading reading, const EngineOptions& engine, Progress& progress, const Listener& listener);

    /// For a step whose files have changed, or that another has scanned.
    void forget(const std::filesystem::path& step) { known_.erase(step); }

private:
    struct KnownStep {
        runs::Step step;
        FollowedStep details;
        std::shared_ptr<const StepFigures> figures = {};
    };

    void list();
    /// Without an `engine` it reads no tensor.
    void look_at(KnownStep& known, const EngineOptions* engine, Progress& progress, const Listener& listener);
    [[nodiscard]] std::optional<std::size_t> next_to_read(Reading reading, std::size_t first_new) const;
    [[nodiscard]] SharedRunState state() const;

    std::filesystem::path run_;
    std::map<std::filesystem::path, KnownStep> known_;
    std::vector<KnownStep*> order_;  ///< Valid from `list` until the end of `follow`.
    std::vector<std::string> being_saved_;
    RunRows rows_;
};

}  // namespace shardwright::api
