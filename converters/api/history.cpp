/// `stats --over-steps`.

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "converters/api/inspection.h"
#include "converters/api/stats.h"
#include "converters/checks/model_facts.h"
#include "converters/shardwright.h"
#include "core/analysis/compare_tensors.h"
#include "core/base/text.h"

namespace shardwright::api {
namespace {

/// The finished steps, with one copy of each number.
std::vector<const runs::Step*> steps_of(const runs::Run& run, Diagnostics& notices) {
    std::vector<const runs::Step*> steps;
    for (const runs::Step& step : run.steps) {
        if (step.role == runs::StepKind::averaged) continue;
        if (const std::string sign = runs::why_unfinished(step); !sign.empty()) {
            notices.push_back(
                warning("step-unfinished", "{} is left out, since it is unfinished: {}.", step.name, sign));
            continue;
        }
        const runs::Step* before = steps.empty() ? nullptr : steps.back();
        const bool is_anew = before != nullptr && step.epoch && before->epoch && step.epoch != before->epoch;
        if (step.number && before != nullptr && before->number == step.number && !is_anew) steps.pop_back();
        steps.push_back(&step);
    }
    return steps;
}

/// Reads each step beside the one before it.
class HistoryBuilder {
public:
    HistoryBuilder(const HistoryRequest& request, Progress& progress)
        : request_(request), inspection_(request.engine, progress) {}

    History write(std::span<const runs::Step* const> steps, Diagnostics notices) && {
        history_.notices = std::move(notices);
        for (const runs::Step* step : steps) history_.steps.push_back({step->label(), step->number});
        std::optional<Error> first_failure;
        for (step_ = 0; step_ < history_.steps.size(); ++step_) {
            try {
                add(open(*steps[step_]));
            } catch (const Error& error) {
                if (error.ends_the_run()) throw;
                if (!first_failure) first_failure = error;
                note_unreadable({}, error.what());
                before_ = {};
            }
        }
        if (points_.empty() && first_failure) throw Error(*first_failure);
        if (points_.empty() && history_.is_complete) {
            throw Error(ErrorKind::usage,
                        refusal("nothing-measured", "{}: no step has such a tensor, so nothing can be measured.",
                                request_.input.path.string()));
        }
        for (auto& [name, points] : points_) history_.tensors.push_back({name, std::move(points)});
        std::ranges::sort(history_.tensors, natural_less, &TensorHistory::name);
        std::ranges::sort(history_.non_finite_tensors, natural_less);
        history_.warnings = inspection_.warnings();
        return std::move(history_);
    }

private:
    [[nodiscard]] Model open(const runs::Step& step) const {
        inspection_.engine().progress().begin("Opening " + step.name);
        Model model = model_of(open_step({step}).checkpoint, request_.input);
        if (request_.tensor.empty()) return model;
        std::erase_if(model.checkpoint.tensors, [&](const Tensor& tensor) { return tensor.name != request_.tensor; });
        return model;
    }

    void add(Model model) {
        Checkpoint& now = model.checkpoint;
        inspection_.note_damage(now);
        if (!now.damage.empty()) history_.is_complete = false;
        std::vector<TensorPair> pairs;
        std::vector<Tensor> newcomers;
        for (const Tensor& tensor : now.tensors) {
            const auto earlier = before_.find(tensor.name);
            if (earlier != before_.end() && earlier->second.shape == tensor.shape &&
                earlier->second.dtype == tensor.dtype) {
                pairs.push_back({&earlier->second, &tensor});
            } else {
                newcomers.push_back(tensor);
            }
        }
        compare_tensors(inspection_.engine(), pairs, std::nullopt, {});
        std::vector<Tensor> suspects;
        for (const TensorPair& pair : pairs) {
            if (add(pair) > 0) suspects.push_back(*pair.right);
        }
        // Padding and masks may hold what is not finite, which only a look at each shard can tell.
        const StatisticsOptions options{.facts = newcomers.empty() && suspects.empty() ? ModelFacts()
                                                                                       : checks::model_facts_of(model)};
        if (!history_.first_non_finite && !suspects.empty()) {
            for (const TensorStatistics& found : statistics_of(inspection_.engine(), suspects, options)) judge(found);
        }
        for (const TensorStatistics& found : statistics_of(inspection_.engine(), newcomers, options)) {
            judge(found);
            add(found.name, found.unreadable,
                {.norm = found.statistics.norm, .non_finite = found.statistics.non_finite()});
        }
        inspection_.note_wrong_checksums(now);

        before_.clear();
        for (Tensor& tensor : now.tensors) {
            const auto points = points_.find(tensor.name);
            if (points != points_.end() && points->second.back().step == step_) {
                before_[points->first] = std::move(tensor);
            }
        }
    }

    void judge(const TensorStatistics& found) {
        if (std::ranges::none_of(found.flaws, &Flaw::is_of_non_finite) ||
            history_.first_non_finite.value_or(step_) != step_) {
            return;
        }
        history_.first_non_finite = step_;
        history_.non_finite_tensors.push_back(found.name);
    }

    /// Returns how many of its numbers are not finite.
    std::int64_t add(const TensorPair& pair) {
        const Difference& found = pair.difference;
        const std::int64_t non_finite = found.right.count() + found.both_non_finite;
        add(pair.comparison.name, pair.comparison.unreadable,
            {.norm = static_cast<double>(std::sqrt(found.right_squares)),
             .change = static_cast<double>(std::sqrt(found.gap_squares + found.non_finite_gap)),
             .relative_change = pair.comparison.relative_l2,
             .non_finite = non_finite});
        return non_finite;
    }

    void add(const std::string& name, const std::string& unreadable, HistoryPoint point) {
        if (!unreadable.empty()) {
            note_unreadable(name, unreadable);
            return;
        }
        point.step = step_;
        points_[name].push_back(point);
    }

    void note_unreadable(const std::string& name, const std::string& why) {
        history_.is_complete = false;
        inspection_.note_unreadable(name, why);
    }

    const HistoryRequest& request_;
    Inspection inspection_;
    History history_;
    std::size_t step_ = 0;
    std::unordered_map<std::string, Tensor> before_;  ///< Those that could be read.
    std::map<std::string, std::vector<HistoryPoint>> points_;
};

}  // namespace

History run_history(const HistoryRequest& request, Progress& progress) {
    if (request.input.step) throw Error(ErrorKind::usage, "--over-steps reads every step, so --step cannot go with it");
    progress.begin("Listing");
    const std::optional<runs::Run> run = runs::open_run(request.input.path, formats());
    Diagnostics notices = run ? run->warnings : Diagnostics();
    const std::vector<const runs::Step*> steps = run ? steps_of(*run, notices) : std::vector<const runs::Step*>();
    if (steps.empty()) {
        throw Error(ErrorKind::not_found, "{} is not a run with finished steps. Name the folder that holds the steps.",
                    request.input.path.string());
    }
    return HistoryBuilder(request, progress).write(steps, std::move(notices));
}

}  // namespace shardwright::api
