/// `stats --over-steps`.

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "converters/api/inspection.h"
#include "converters/api/run_follower.h"
#include "converters/api/scanner.h"
#include "converters/api/stats.h"
#include "converters/checks/model_facts.h"
#include "converters/shardwright.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright::api {
namespace {

/// The finished steps, with one copy of each number.
std::vector<const runs::Step*> finished_steps(const runs::Run& run, Diagnostics& notices) {
    const auto is_finished = [&](const runs::Step& step) {
        const std::string sign = runs::why_unfinished(step);
        if (!sign.empty()) {
            notices.push_back(
                warning("step-unfinished", "{} is left out, since it is unfinished: {}.", step.name, sign));
        }
        return sign.empty();
    };
    return steps_to_follow(run, is_finished);
}

/// Reads each step beside the one before it.
class HistoryBuilder {
public:
    HistoryBuilder(const HistoryRequest& request, Progress& progress) : request_(request), progress_(progress) {}

    History write(std::span<const runs::Step* const> steps, Diagnostics notices) && {
        history_.notices = std::move(notices);
        for (const runs::Step* step : steps) history_.steps.push_back({step->label(), step->number});
        std::optional<Error> first_failure;
        for (step_ = 0; step_ < history_.steps.size(); ++step_) {
            try {
                add(*steps[step_]);
            } catch (const Error& error) {
                if (error.ends_the_run()) throw;
                if (!first_failure) first_failure = error;
                history_.is_complete = false;
                warn(error.what());
                before_ = {};
                cache_before_.reset();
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
        std::vector<RunStep> read;
        read.reserve(history_.steps.size());
        for (const HistoryStep& step : history_.steps) read.push_back({step.number, step.figures});
        history_.rows = rows_.rows();
        history_.course = course_of(*history_.rows, read);
        if (recalled_ > 0) {
            history_.notices.push_back(
                note("figures-recalled", "The figures of {} are from the cache.", counted(recalled_, "step"))
                    .with({"reread", "", "Read them again"}));
        }
        return std::move(history_);
    }

private:
    void add(const runs::Step& step) {
        progress_.begin("Opening " + step.name);
        Checkpoint stored = entries_of(open_step({step}), request_.input);
        Identity identity = identity_of(stored);
        InputRequest how = request_.input;
        Model model = model_of(std::move(stored), how);
        Checkpoint& now = model.checkpoint;
        if (!request_.tensor.empty()) {
            std::erase_if(now.tensors, [&](const Tensor& tensor) { return tensor.name != request_.tensor; });
            how.selection.include.push_back(request_.tensor);
        }
        Scanner scanner(now, std::move(identity), how);
        StepChanges changes;
        const SharedFigures figures = read(model, scanner, changes);
        history_.steps[step_].figures = rows_.take(*figures);
        for (const std::string& text : figures->warnings) warn(text);
        if (!now.damage.empty()) history_.is_complete = false;

        std::unordered_map<std::string, Tensor> readable;
        for (std::size_t i = 0; i < now.tensors.size(); ++i) {
            const std::string& name = figures->map->tensors[i].name;
            const auto change = earlier_of(now.tensors[i]) != nullptr ? changes.find(name) : changes.end();
            if (add_point(name, *figures->tensors[i], change != changes.end() ? &change->second : nullptr)) {
                readable[name] = std::move(now.tensors[i]);
            }
        }
        before_ = std::move(readable);
        cache_before_ = scanner.cache();
    }

    [[nodiscard]] const Tensor* earlier_of(const Tensor& tensor) const {
        const auto earlier = before_.find(tensor.name);
        const bool is_alike =
            earlier != before_.end() && earlier->second.shape == tensor.shape && earlier->second.dtype == tensor.dtype;
        return is_alike ? &earlier->second : nullptr;
    }

    /// Reads the tensors of which the cache lacks the figures or the change.
    SharedFigures read(const Model& model, Scanner& scanner, StepChanges& changes) {
        const Checkpoint& now = model.checkpoint;
        if (!request_.afresh) scanner.recall();
        if (!request_.afresh && cache_before_) changes = scanner.cache().find_changes(*cache_before_);
        Scanner::Pass pass;
        for (std::size_t i = 0; i < now.tensors.size(); ++i) {
            const Tensor* earlier = earlier_of(now.tensors[i]);
            if (scanner.knows(i) && (earlier == nullptr || changes.contains(now.tensors[i].name))) continue;
            pass.tensors.push_back(i);
            pass.earlier.push_back(earlier);
        }
        const bool is_known = pass.tensors.empty();
        if (!is_known) pass.options.facts = checks::model_facts_of(model);
        if (is_known && !now.tensors.empty()) ++recalled_;
        pass.on_measured = [&](std::size_t tensor, const Measured& found) {
            if (earlier_of(now.tensors[tensor]) == nullptr || !found.figures.unreadable.empty()) return;
            changes[now.tensors[tensor].name] = {found.change, found.relative_change};
        };
        SharedFigures figures = scanner.read(pass, request_.engine, progress_);
        if (!is_known && cache_before_) scanner.cache().keep_changes(*cache_before_, changes);
        return figures;
    }

    /// False if the tensor cannot be read.
    bool add_point(const std::string& name, const TensorFigures& found, const StepChange* change) {
        if (std::ranges::any_of(found.flaws, &Flaw::is_of_non_finite) &&
            history_.first_non_finite.value_or(step_) == step_) {
            history_.first_non_finite = step_;
            history_.non_finite_tensors.push_back(name);
        }
        if (!found.unreadable.empty()) {
            history_.is_complete = false;
            return false;
        }
        Figures total;
        for (const PieceFigures& piece : found.pieces) total.merge(piece.figures);
        HistoryPoint& point = points_[name].emplace_back(
            HistoryPoint{.step = step_, .norm = found.norm, .non_finite = total.non_finite()});
        if (change != nullptr) {
            point.change = change->absolute;
            point.relative_change = change->relative;
        }
        return true;
    }

    void warn(const std::string& text) {
        if (warned_.insert(text).second) history_.warnings.push_back(text);
    }

    const HistoryRequest& request_;
    Progress& progress_;
    History history_;
    RunRows rows_;
    std::size_t step_ = 0;
    std::size_t recalled_ = 0;
    std::unordered_map<std::string, Tensor> before_;  ///< Those that could be read.
    std::optional<FigureCache> cache_before_;
    std::map<std::string, std::vector<HistoryPoint>> points_;
    std::set<std::string> warned_;
};

}  // namespace

History run_history(const HistoryRequest& request, Progress& progress) {
    if (request.input.step) throw Error(ErrorKind::usage, "--over-steps reads every step, so --step cannot go with it");
    progress.begin("Listing");
    const std::optional<runs::Run> run = runs::open_run(request.input.path, formats());
    Diagnostics notices = run ? run->warnings : Diagnostics();
    const std::vector<const runs::Step*> steps = run ? finished_steps(*run, notices) : std::vector<const runs::Step*>();
    if (steps.empty()) {
        throw Error(ErrorKind::not_found, "{} is not a run with finished steps. Name the folder that holds the steps.",
                    request.input.path.string());
    }
    return HistoryBuilder(request, progress).write(steps, std::move(notices));
}

}  // namespace shardwright::api
