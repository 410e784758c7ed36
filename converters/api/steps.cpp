#include "converters/api/steps.h"

#include <algorithm>

#include "converters/shardwright.h"

namespace shardwright::api {
namespace {

/// One step that cannot be looked at must not hide the others.
runs::Condition condition_of(const runs::Step& step, bool check) {
    try {
        if (check) return runs::examine(step, formats());
        std::string sign = runs::why_unfinished(step);
        return {sign.empty() ? runs::State::finished : runs::State::unfinished, std::move(sign)};
    } catch (const Error& error) {
        return {runs::State::unreadable, error.what()};
    }
}

}  // namespace

StepsResult run_steps(const StepsRequest& request, Progress& progress) {
    progress.begin("Listing");
    std::ignore = Location::of(runs::local_path(request.run));  // A missing run is an error here, not an empty list.
    const std::optional<runs::Run> run = runs::open_run(request.run, formats());
    if (!run) return {};

    StepsResult result{std::string(run->convention->name), {}, run->warnings};
    for (const auto* steps : {&run->earlier_steps, &run->steps}) {
        for (const runs::Step& step : *steps) {
            progress.throw_if_cancelled();
            result.steps.push_back({step, condition_of(step, request.check), runs::size_of(step)});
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
