#include "converters/trainers/managed.h"

#include <re2/re2.h>

#include <algorithm>

#include "converters/trainers/conventions.h"

namespace shardwright::runs {

std::string managed_step_name(std::string_view format, std::int64_t step) {
    return fmt::format("{}{}", format == "orbax" || format == "tunix" ? "" : "step_", step);
}

std::vector<training::SavedStep> finished_managed_steps(const fs::path& root) {
    Run run{root, &orbax};
    orbax.find_steps(run);
    static const RE2 own_name(R"(step_(\d{1,18}))");
    const Folder folder(root);
    for (const std::string& name : folder.folders()) {
        std::int64_t number = 0;
        const bool is_known = std::ranges::count(run.steps, root / name, &Step::path) > 0;
        if (!is_known && RE2::FullMatch(name, own_name, &number)) add_step(run, name, number);
    }

    std::vector<training::SavedStep> steps;
    for (const Step& step : run.steps) {
        // A step that has lost its index since it was committed still counts, so that loading it fails. Otherwise the
        // trainer would go back to an older one, or to the start, without a word.
        if (step.number && orbax.unfinished_sign(step).empty()) steps.push_back({*step.number, step.path});
    }
    std::ranges::sort(steps, {}, &training::SavedStep::number);
    if (const auto twice = std::ranges::adjacent_find(steps, {}, &training::SavedStep::number); twice != steps.end()) {
        throw Error(ErrorKind::usage, "{} and {} are both step {}. Move one of them away.", twice->path.string(),
                    std::next(twice)->path.string(), twice->number);
    }
    return steps;
}

}  // namespace shardwright::runs
