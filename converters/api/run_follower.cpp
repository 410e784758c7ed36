#include "converters/api/run_follower.h"

#include <algorithm>

#include "converters/api/scan.h"
#include "converters/shardwright.h"
#include "core/base/pace.h"

namespace shardwright::api {

std::vector<const runs::Step*> steps_to_follow(const runs::Run& run,
                                               const std::function<bool(const runs::Step&)>& is_finished) {
    std::vector<const runs::Step*> steps;
    for (const runs::Step& step : run.steps) {
        if (step.role == runs::StepKind::averaged || !is_finished(step)) continue;
        const runs::Step* before = steps.empty() ? nullptr : steps.back();
        const bool is_anew = before != nullptr && step.epoch && before->epoch && step.epoch != before->epoch;
        if (step.number && before != nullptr && before->number == step.number && !is_anew) steps.pop_back();
        steps.push_back(&step);
    }
    return steps;
}

std::size_t RunState::unread_steps() const {
    return static_cast<std::size_t>(std::ranges::count(steps, nullptr, &RunStep::figures));
}

std::int64_t RunState::unread_bytes() const {
    std::int64_t bytes = 0;
    for (const FollowedStep& step : details) bytes += step.unread_bytes.value_or(0);
    return bytes;
}

SharedRunState RunFollower::follow(Reading reading, const EngineOptions& engine, Progress& progress,
                                   const Listener& listener) {
    progress.begin("Listing");
    list();
    Pace pace;
    const auto tell = [&] {
        if (listener.on_state) pace.offer([&] { listener.on_state(state()); });
    };
    std::size_t first_new = order_.size() - std::min<std::size_t>(order_.size(), 2);
    for (std::size_t step = 0; step < order_.size(); ++step) {
        const FollowedStep& details = order_[step]->details;
        if (!details.unread_bytes && (reading != Reading::known || known_verdict(details.path))) {
            tell();
            look_at(*order_[step], nullptr, progress, listener);
        }
        if (order_[step]->figures) first_new = step + 1;
    }
    while (const std::optional<std::size_t> step = next_to_read(reading, first_new)) {
        tell();
        look_at(*order_[*step], &engine, progress, listener);
    }
    return state();
}

void RunFollower::list() {
    order_.clear();
    being_saved_.clear();
    const std::optional<runs::Run> run = runs::open_run(run_, formats());
    if (!run) return known_.clear();
    const auto is_known = [&](const runs::Step& step) {
        const auto known = known_.find(step.label());
        return known != known_.end() && known->second.step.time == step.time;
    };
    const auto is_finished = [&](const runs::Step& step) {
        const bool has_landed = (is_known(step) && step.doubt.empty()) || runs::why_unfinished(step).empty();
        has_landed ? being_saved_.clear()
                   : being_saved_.push_back(step.number ? std::to_string(*step.number) : step.name);
        return has_landed;
    };
    std::map<std::filesystem::path, KnownStep> listed;
    const std::vector<const runs::Step*> steps = steps_to_follow(*run, is_finished);
    for (const runs::Step* step : steps) {
        KnownStep known = is_known(*step) ? known_.at(step->label()) : KnownStep{*step, {step->label()}};
        known.step = *step;
        order_.push_back(&listed.emplace(step->label(), std::move(known)).first->second);
    }
    known_.swap(listed);
}

void RunFollower::look_at(KnownStep& known, const EngineOptions* engine, Progress& progress, const Listener& listener) {
    progress.throw_if_cancelled();
    progress.begin("Opening " + known.step.name);
    if (listener.on_opening) listener.on_opening(known.details.path);
    try {
        runs::OpenedStep opened = open_step({known.step});
        known.details.metrics = runs::metrics_of(opened);
        // With its optimizer, or the verdict on the weights would replace one on all of it.
        const Checkpoint step = runs::with_optimizer(std::move(opened));
        const SharedFigures figures = engine != nullptr
                                          ? run_scan(step, {}, {.weights_only = true, .engine = *engine}, progress)
                                          : known_figures(step);
        known.details.unread_bytes = figures->unread_weight_bytes;
        if (engine != nullptr || (figures->time && figures->unread_weight_bytes == 0)) {
            known.figures = rows_.take(*figures);
        }
    } catch (const Error& error) {
        if (error.ends_the_run()) throw;
        known.details.unread_bytes = 0;
        known.figures = std::make_shared<const StepFigures>(StepFigures{.damage = error.what()});
    }
}

std::optional<std::size_t> RunFollower::next_to_read(Reading reading, std::size_t first_new) const {
    if (reading == Reading::known || reading == Reading::nothing) return std::nullopt;
    if (reading == Reading::search) {
        const SharedRunState now = state();
        return next_to_search(now->steps, now->course);
    }
    for (std::size_t step = reading == Reading::newest ? first_new : 0; step < order_.size(); ++step) {
        if (!order_[step]->figures) return step;
    }
    return std::nullopt;
}

SharedRunState RunFollower::state() const {
    RunState state{.rows = rows_.rows(), .being_saved = being_saved_};
    for (const KnownStep* known : order_) {
        state.steps.push_back({known->step.number, known->figures});
        state.details.push_back(known->details);
    }
    state.course = course_of(*state.rows, state.steps);
    return std::make_shared<const RunState>(std::move(state));
}

}  // namespace shardwright::api
