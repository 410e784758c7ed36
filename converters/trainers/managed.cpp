#include "converters/trainers/managed.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "converters/trainers/naming.h"
#include "converters/trainers/paths.h"
#include "converters/trainers/trainers.h"

namespace shardwright::runs {

std::string managed_step_name(std::string_view format, std::int64_t step) {
    return fmt::format("{}{}", format == "orbax" || format == "tunix" ? "" : "step_", step);
}

std::vector<training::SavedStep> finished_managed_steps(const std::filesystem::path& root) {
    Run run{folder_at(root), &trainer_named("orbax")};
    find_orbax_steps(run);
    std::set<std::string> known;
    for (const Step& step : run.steps) known.insert(step.name);
    static const RE2 own_name(R"(step_(\d{1,18}))");
    for (const std::string& name : run.folder.folders()) {
        std::int64_t number = 0;
        if (!known.contains(name) && RE2::FullMatch(name, own_name, &number)) run.add(name, number);
    }

    std::vector<training::SavedStep> steps;
    for (const Step& step : run.steps) {
        // A step that has lost its index since it was committed still counts, so that loading it fails. Otherwise the
        // trainer would go back to an older one, or to the start, without a word.
        if (step.number && marker_sign(step).empty() && orbax_sign(step, step.folder()).empty()) {
            steps.push_back({*step.number, step.label()});
        }
    }
    std::ranges::sort(steps, {}, &training::SavedStep::number);
    if (const auto twice = std::ranges::adjacent_find(steps, {}, &training::SavedStep::number); twice != steps.end()) {
        throw Error(ErrorKind::usage, "{} and {} are both step {}. Move one of them away.", twice->path.string(),
                    std::next(twice)->path.string(), twice->number);
    }
    return steps;
}

}  // namespace shardwright::runs
