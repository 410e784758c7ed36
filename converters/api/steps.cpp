#include "converters/api/steps.h"

#include <algorithm>

#include "converters/shardwright.h"
#include "converters/trainers/trainers.h"

namespace shardwright::api {
namespace {

/// One step that cannot be looked at must not hide the others.
ListedStep listed_step(const runs::Step& step, bool check, std::string& trainer) {
    ListedStep listed{step, step.label(), {}};
    try {
        trainer = runs::trainer_of(step, step.folder()).name;
        if (check) {
            listed.condition = runs::examine(step, formats());
        } else if (std::string sign = runs::why_unfinished(step); !sign.empty()) {
            listed.condition = {runs::State::unfinished, std::move(sign)};
        }
        listed.bytes = runs::size_of(step);
    } catch (const Error& error) {
        if (error.ends_the_run()) throw;
        listed.condition = {runs::State::unreadable, error.what()};
    }
    return listed;
}

}  // namespace

StepsResult run_steps(const StepsRequest& request, Progress& progress) {
    progress.begin("Listing");
    std::ignore = Location::of(runs::local_path(request.run));  // A missing run is an error here, not an empty list.
    const std::optional<runs::Run> run = runs::open_run(request.run, formats());
    if (!run) return {};

    StepsResult result{std::string(run->trainer->name), std::string(run->trainer->name), {}, run->warnings};
    for (const auto* steps : {&run->earlier_steps, &run->steps}) {
        for (const runs::Step& step : *steps) {
            progress.throw_if_cancelled();
            result.steps.push_back(listed_step(step, request.check, result.trainer));
        }
    }
    for (const runs::Step* step : runs::latest_first(*run)) {
        ListedStep& listed = result.steps[run->earlier_steps.size() + (step - run->steps.data())];
        listed.is_latest = listed.condition.state != runs::State::unfinished;
        if (listed.is_latest) break;
    }
    return result;
}

}  // namespace shardwright::api
